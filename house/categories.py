"""The twelve kinds of labelled object. Each function draws one at random proportions, facing +x."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from house.finishes import materials
from house.solids import Material, Solid, block, bounds, box, ellipsoid, moved, post, rod, turn

SIDES = (-1, 1)
CORNERS = tuple(itertools.product(SIDES, SIDES))
Shape = Callable[[Generator, Material, Material], list[Solid]]


def airplane(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    body, span, sweep, fin = rng.uniform((0.17, 0.8, 5, 0.25), (0.24, 1.05, 28, 0.38))
    parts = [ellipsoid((0, 0, 0), (1, body, body), main)]
    parts.append(ellipsoid((0.48, 0, body * 0.6), (0.25, body * 0.6, body * 0.6), trim))
    parts.append(ellipsoid((-0.8, 0, fin * 0.8), (0.16, 0.04, fin), trim, turn(1, -25)))
    for side in SIDES:
        axes = turn(2, side * sweep) @ turn(0, side * 7)
        parts.append(box(axes @ (0.12, side * span / 2, 0), (0.22, span / 2, 0.035), main, axes, 0.03))
        parts.append(box((-0.82, side * 0.2, 0.05), (0.11, 0.22, 0.025), trim, axes, 0.02))
        parts.append(rod((0.36, side * 0.42, -0.07), (-0.05, side * 0.42, -0.07), 0.09, trim, 0.06))
    return parts


def ball(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    parts = [ellipsoid((0, 0, 0), (rng.uniform(1, 1.12), 1, 1), main)]
    for _ in range(rng.integers(1, 4)):
        parts.append(ellipsoid((0, 0, 0), (1.02, 1.02, 0.7), trim, turn(0, rng.uniform(0, 180))))
    return parts


def bear(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    belly, head, ear, lift = rng.uniform((0.4, 0.32, 0.12, -0.2), (0.5, 0.4, 0.17, 0.3))
    neck = 0.95 + head * 0.8
    parts = [ellipsoid((0, 0, 0.52), (belly * 0.9, belly, 0.54), main), ellipsoid((0, 0, neck), head, main)]
    parts.append(ellipsoid((head * 0.85, 0, neck - 0.07), (0.15, 0.16, 0.12), trim))
    for side in SIDES:
        hand, foot = (0.3, side * (belly + 0.27), 0.7 + lift), (0.6, side * 0.45, 0.18)
        parts.append(ellipsoid((0, side * head * 0.75, neck + head * 0.8), (0.08, ear, ear), main))
        parts.append(ellipsoid((head * 0.86, side * head * 0.36, neck + head * 0.3), 0.045, trim))
        parts += [rod((0, side * belly * 0.6, 0.8), hand, 0.14, main), ellipsoid(hand, 0.16, trim)]
        parts += [rod((0, side * 0.2, 0.18), foot, 0.17, main), ellipsoid(foot, (0.15, 0.19, 0.21), trim)]
    return parts


def bottle(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    radius, shoulder, slope, neck = rng.uniform((0.27, 0.95, 0.15, 0.09), (0.38, 1.25, 0.4, 0.12))
    return [
        post(0, shoulder, radius, main),
        post(shoulder, shoulder + slope, radius, main, neck),
        post(shoulder + slope, 1.9, neck, main),
        post(1.86, 2, neck * 1.25, trim),
        post(shoulder * 0.3, shoulder * rng.uniform(0.55, 0.8), radius * 1.02, trim),
    ]


def car(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    wide, waist, cabin, back, wheel = rng.uniform((0.4, 0.52, 0.38, -0.3, 0.2), (0.5, 0.64, 0.55, 0, 0.27))
    roof = waist + rng.uniform(0.28, 0.38)
    length, width = np.array([-cabin, cabin]), np.array([-wide, wide])
    parts = [block((-1, 1), width, (0.2, waist), main, 0.14)]
    parts.append(block(back + length, width * 0.88, (waist - 0.1, roof), main, 0.1))
    parts.append(block(back + length * 0.8, width * 0.9, (waist + 0.03, roof - 0.08), trim))
    parts.append(block(back + length * 1.02, width * 0.72, (waist + 0.03, roof - 0.08), trim))
    for end, side in CORNERS:
        hub = np.array([end * 0.6, side * wide, wheel])
        parts.append(rod(hub - (0, 0.09, 0), hub + (0, 0.09, 0), wheel, trim))
        parts.append(ellipsoid(hub, wheel * 0.55, main))
    return parts + [ellipsoid((0.98, side * wide * 0.65, waist - 0.13), 0.08, trim) for side in SIDES]


def legs(x: float, y: float, height: float, radius: float, splay: float, paint: Material) -> list[Solid]:
    return [
        rod((i * x, j * y, height), (i * (x + splay), j * (y + splay), 0), radius, paint, radius * 0.75)
        for i, j in CORNERS
    ]


def chair(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    half, seat, top, leg = rng.uniform((0.42, 0.75, 1.75, 0.055), (0.52, 0.92, 2.0, 0.08))
    width, back = (-half, half), (-half, 0.1 - half)
    parts = [block(width, width, (seat - 0.06, seat + 0.08), main, 0.05)]
    parts += legs(half - 0.08, half - 0.08, seat, leg, rng.uniform(0, 0.08), trim)
    parts.append(block(back, width, (top - rng.uniform(0.4, 0.8), top), main, 0.05))
    for y in np.linspace(0.08 - half, half - 0.08, rng.integers(2, 5)):
        parts.append(rod((0.05 - half, y, seat), (0.05 - half, y, top - 0.1), 0.045, trim))
    return parts


def duck(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    long, wide, head, neck = rng.uniform((0.68, 0.46, 0.28, 1.0), (0.85, 0.56, 0.36, 1.2))
    x = long * 0.55
    parts = [ellipsoid((0, 0, 0.42), (long, wide, 0.42), main), ellipsoid((x, 0, neck), head, main)]
    parts.append(rod((x - 0.05, 0, 0.5), (x, 0, neck), 0.22, main, 0.17))
    parts.append(ellipsoid((x + head + 0.08, 0, neck - 0.06), (0.24, 0.16, 0.07), trim))
    parts.append(rod((-long * 0.6, 0, 0.48), (-long - 0.15, 0, rng.uniform(0.75, 0.95)), 0.27, main, 0.03))
    for side in SIDES:
        parts.append(ellipsoid((-0.08, side * wide * 0.85, 0.5), (0.45, 0.13, 0.23), trim, turn(1, 15)))
        parts.append(ellipsoid((x + head * 0.65, side * head * 0.62, neck + head * 0.3), 0.05, trim))
    return parts


def giraffe(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    long, hip, tall, lean = rng.uniform((0.42, 0.65, 1.7, 0.1), (0.55, 0.85, 1.95, 0.35))
    x = long * 0.7 + lean
    parts = [ellipsoid((0, 0, hip + 0.1), (long, 0.25, 0.27), main, turn(1, -10))]
    parts += legs(long * 0.62, 0.13, hip + 0.05, 0.09, 0.05, main)
    parts.append(rod((long * 0.55, 0, hip + 0.12), (x, 0, tall), 0.18, main, 0.1))
    parts.append(ellipsoid((x + 0.11, 0, tall), (0.27, 0.13, 0.14), main, turn(1, 18)))
    parts.append(rod((-long * 0.9, 0, hip + 0.1), (-long - 0.13, 0, hip - 0.3), 0.03, trim, 0.05))
    for side in SIDES:
        parts.append(rod((x, side * 0.05, tall), (x - 0.04, side * 0.08, tall + 0.27), 0.03, trim))
        parts.append(ellipsoid((x - 0.05, side * 0.17, tall + 0.08), (0.04, 0.11, 0.05), trim))
    return parts


def lamp(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    shade, rim, taper, foot, belly = rng.uniform((0.55, 1.0, 0.4, 0.3, 0.08), (0.72, 1.25, 0.7, 0.42, 0.2))
    return [
        post(0, 0.1, foot, trim, foot * 0.8),
        post(0, rim + 0.1, 0.06, trim),
        ellipsoid((0, 0, 0.42), (belly, belly, 0.3), trim),
        post(rim, 1.9, shade, main, shade * taper),
    ]


def mug(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    radius, tall, foot, loop = rng.uniform((0.48, 1.05, 0.8, 0.36), (0.6, 1.35, 1, 0.48))
    parts = [post(0, tall, radius * foot, main, radius), post(tall - 0.1, tall + 0.004, radius * 0.86, trim)]
    angles = np.linspace(-1.75, 1.75, 6)
    joints = [(radius * 0.95 + loop * math.cos(a), 0, tall * (0.52 + 0.3 * math.sin(a))) for a in angles]
    parts += [rod(start, end, 0.08, main) for start, end in itertools.pairwise(joints)]
    return parts + [ellipsoid(joint, 0.08, main) for joint in joints[1:-1]]


def plant(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    pot, tall = rng.uniform((0.28, 0.45), (0.38, 0.62))
    parts = [post(0, tall, pot * 0.72, trim, pot), post(tall - 0.08, tall + 0.01, pot * 1.08, trim)]
    count = rng.integers(9, 14)
    for leaf in range(count):
        axes = turn(2, leaf * 137.5) @ turn(1, 8 + 55 * leaf / count)
        long, wide = rng.uniform((0.48, 0.11), (0.68, 0.17))
        parts.append(ellipsoid(axes[:, 2] * long + (0, 0, tall - 0.08), (0.035, wide, long), main, axes))
    return parts


def table(rng: Generator, main: Material, trim: Material) -> list[Solid]:
    wide, tall, thick, leg = rng.uniform((0.55, 0.85, 0.1, 0.08), (0.8, 1.15, 0.18, 0.12))
    parts = [block((-1, 1), (-wide, wide), (tall, tall + thick), main, 0.03)]
    parts.append(block((-0.85, 0.85), (0.14 - wide, wide - 0.14), (tall - 0.12, tall), main))
    return parts + legs(0.8, wide - 0.18, tall, leg, rng.uniform(0, 0.12), trim)


SHAPES: dict[str, Shape] = {
    shape.__name__: shape
    for shape in (airplane, ball, bear, bottle, car, chair, duck, giraffe, lamp, mug, plant, table)
}
CATEGORIES = tuple(SHAPES)


def standing(parts: list[Solid]) -> list[Solid]:
    """`parts` scaled to a longest side of 1, and stood on the origin."""
    lows, highs = bounds(parts)
    low, high = lows.min(0), highs.max(0)
    scale = 1 / (high - low).max()
    return moved(parts, -scale * np.append((low + high)[:2] / 2, low[2]), scale=scale)


def instance(category: str, index: int, seed: int, held_out: bool = False) -> list[Solid]:
    """One object. Held-out ones have random streams of their own, so none is ever a training instance."""
    rng = np.random.default_rng([seed, 1, CATEGORIES.index(category), held_out, index])
    return standing(SHAPES[category](rng, *materials(category, rng)))
