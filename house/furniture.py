"""Furniture. A piece is centred on x = 0, has its back at y = 0 and faces +y, unless it stands free."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from house.categories import SIDES, lamp, legs, plant, standing
from house.solids import Colour, Material, Solid, block, box, ellipsoid, hsv, moved, post, rod, turn

WHITE = Material((0.93, 0.92, 0.89))
BLACK = Material((0.1, 0.1, 0.11), gloss=0.5)
STEEL = Material((0.7, 0.72, 0.74), gloss=0.7)
BRASS = Material((0.78, 0.6, 0.28), gloss=0.7)
OAK = Material((0.8, 0.63, 0.42), (0.58, 0.4, 0.23), "grain", 0.9, 0.2)
WALNUT = Material((0.48, 0.31, 0.2), (0.24, 0.14, 0.09), "grain", 0.9, 0.3)
MARBLE = Material((0.92, 0.91, 0.89), (0.55, 0.55, 0.58), "marble", 1.1, 0.4)
SHADE = Material((0.98, 0.92, 0.78), glow=0.9)


def cloth(colour: Colour) -> Material:
    red, green, blue = colour
    return Material(colour, (red * 0.7, green * 0.7, blue * 0.7), "weave", 0.5, 0)


def printed(rng: Generator, repeat: float = 0.4) -> Material:
    pattern = str(rng.choice(("stripes", "zigzag", "dots", "diamonds", "triangles", "kilim", "rings")))
    return Material((0.93, 0.9, 0.82), hsv(rng.random(), 0.65, rng.uniform(0.3, 0.6)), pattern, repeat, 0)


def across(width: float) -> np.ndarray:
    return np.array([-width, width]) / 2


def divided(low: float, high: float, count: int, gap: float) -> list[tuple[float, float]]:
    """`count` equal ranges from `low` to `high`, each `gap` short at both ends."""
    step = (high - low) / count
    return [(low + i * step + gap, low + (i + 1) * step - gap) for i in range(count)]


def sofa(rng: Generator, seats: int, cover: Material) -> list[Solid]:
    half = seats * 0.33
    parts = [block((-half, half), (0.02, 0.85), (0.12, 0.32), cover, 0.04)]
    parts.append(block((-half, half), (0.02, 0.2), (0.3, 0.8), cover, 0.06))
    parts += moved(legs(half + 0.08, 0.33, 0.13, 0.03, 0.01, WALNUT), (0, 0.44, 0))
    parts += [block((s * half, s * (half + 0.18)), (0.02, 0.88), (0.12, 0.62), cover, 0.08) for s in SIDES]
    for x in divided(-half, half, seats, 0.008):
        parts.append(block(x, (0.2, 0.9), (0.32, 0.47), cover, 0.07))
        parts.append(box((sum(x) / 2, 0.26, 0.68), (0.32, 0.09, 0.22), cover, turn(0, 12), 0.09))
    for side in SIDES[:seats]:
        axes = turn(2, side * 20) @ turn(0, 22)
        parts.append(box((side * (half - 0.24), 0.45, 0.64), (0.19, 0.06, 0.19), printed(rng), axes, 0.06))
    return parts


def table(length: float, width: float, height: float, wood: Material) -> list[Solid]:
    """Centred on the origin, since it stands away from the walls."""
    top = block(across(length), across(width), (height - 0.045, height), wood, 0.012)
    return [top, *legs(length / 2 - 0.09, width / 2 - 0.09, height - 0.04, 0.035, 0.03, wood)]


def cabinet(size: tuple[float, float, float], columns: int, rows: int, paint: Material) -> list[Solid]:
    width, depth, height = size
    parts = [block(across(width), (0, depth - 0.02), (0.07, height), paint, 0.01)]
    parts.append(block(across(width - 0.06), (0, depth - 0.06), (0, 0.07), BLACK))
    parts.append(block(across(width - 0.04), (0, depth - 0.017), (0.09, height - 0.03), BLACK))
    for x in divided(0.01 - width / 2, width / 2 - 0.01, columns, 0.008):
        for z in divided(0.08, height - 0.02, rows, 0.008):
            middle, grip = sum(x) / 2, max(sum(z) / 2, min(z[1] - 0.1, 1.05))
            parts.append(block(x, (depth - 0.02, depth), z, paint))
            parts.append(box((middle, depth + 0.012, grip), (0.06, 0.012, 0.011), BRASS))
    return parts


def counter(width: float, paint: Material) -> list[Solid]:
    splashback = Material((0.9, 0.93, 0.92), (0.3, 0.36, 0.38), "bricks", 0.8, 0.5)
    return [
        *cabinet((width, 0.58, 0.84), round(width / 0.55), 2, paint),
        block(across(width), (0, 0.62), (0.84, 0.88), MARBLE, 0.01),
        block(across(width), (0, 0.01), (0.88, 1.5), splashback),
        *moved(cabinet((width, 0.33, 0.75), round(width / 0.55), 1, WHITE), (0, 0, 1.45)),
    ]


def stove() -> list[Solid]:
    parts = [block(across(0.62), (0, 0.6), (0, 0.88), STEEL, 0.01)]
    parts.append(block(across(0.5), (0.6, 0.61), (0.2, 0.62), BLACK))
    parts.append(rod((-0.25, 0.64, 0.68), (0.25, 0.64, 0.68), 0.012, BLACK))
    parts += [ellipsoid((x, 0.6, 0.79), 0.025, BLACK) for x in np.linspace(-0.21, 0.21, 4)]
    hobs = [(x, y) for x in across(0.3) for y in (0.17, 0.43)]
    return parts + [rod((x, y, 0.88), (x, y, 0.895), 0.095, BLACK) for x, y in hobs]


def books(rng: Generator, start: float, end: float, floor: float) -> list[Solid]:
    parts = []
    while start < end - 0.07:
        thick, tall, deep = rng.uniform((0.035, 0.19, 0.2), (0.07, 0.3, 0.26))
        cover = Material(hsv(rng.random(), rng.uniform(0.1, 0.75), rng.uniform(0.3, 0.95)))
        parts.append(block((start, start + thick - 0.006), (0.03, deep), (floor, floor + tall), cover))
        start += thick
    return parts


def bookcase(rng: Generator, width: float, shelves: int, wood: Material) -> list[Solid]:
    half, height = width / 2, shelves * 0.37 + 0.08
    parts = [block((s * half, s * (half - 0.03)), (0, 0.31), (0, height + 0.002), wood) for s in SIDES]
    parts.append(block(across(width - 0.02), (0, 0.02), (0, height), wood))
    for shelf in range(shelves + 1):
        floor = 0.08 + shelf * 0.37
        parts.append(block(across(width - 0.02), (0, 0.3), (floor - 0.03, floor), wood))
        if shelf < shelves:
            start, end = rng.uniform((0.03 - half, half * 0.4), (-half * 0.6, half))
            parts += books(rng, start, end, floor)
    return parts


def bed(rng: Generator, width: float) -> list[Solid]:
    parts = [block(across(width + 0.1), (0, 0.07), (0, 1.1), WALNUT, 0.02)]
    parts.append(block(across(width + 0.06), (0, 2.05), (0.1, 0.3), WALNUT, 0.02))
    parts += moved(legs(width / 2 - 0.05, 0.92, 0.1, 0.04, 0, WALNUT), (0, 1.03, 0))
    parts.append(block(across(width), (0.07, 2), (0.3, 0.5), WHITE, 0.08))
    parts.append(block(across(width + 0.1), (0.7, 2.08), (0.24, 0.54), printed(rng, 0.7), 0.1))
    parts.append(block(across(width + 0.12), (0.62, 0.9), (0.3, 0.555), WHITE, 0.08))
    pillows = [(x, 0.3, 0.6) for x in across(width / 2)]
    return parts + [box(at, (0.3, 0.2, 0.07), WHITE, turn(0, -28), 0.07) for at in pillows]


def screen(width: float) -> list[Solid]:
    tall = width * 0.58
    image = Material((0.1, 0.25, 0.45), (0.6, 0.78, 0.85), "clouds", width * 1.5, 0.6, 0.3)
    return [
        block(across(width * 0.35), (0.1, 0.3), (0, 0.02), BLACK),
        block(across(0.06), (0.16, 0.19), (0, 0.2), BLACK),
        block(across(width), (0.18, 0.21), (0.1, 0.1 + tall), BLACK),
        block(across(width - 0.05), (0.21, 0.213), (0.125, 0.075 + tall), image),
    ]


def picture(rng: Generator, width: float, height: float) -> list[Solid]:
    """Hangs with its centre at z = 0: an abstract print in a frame."""
    parts = [block(across(width), (0, 0.025), across(height), BLACK if rng.random() < 0.5 else WALNUT)]
    parts.append(block(across(width - 0.06), (0, 0.028), across(height - 0.06), WHITE))
    room = np.array([width, height]) / 2 - 0.08
    hue = rng.random()
    for layer in range(6):
        half = room * rng.uniform(0.25, 0.6, 2) if layer else room
        x, z = (room - half) * rng.uniform(-1, 1, 2)
        paint = Material(hsv(hue + rng.normal(0, 0.2), rng.uniform(0.2, 0.8), rng.uniform(0.3, 1)))
        paint, front = printed(rng, 0.3) if layer == 2 else paint, 0.03 + layer * 0.001
        flat = box((x, 0, z), (half[0], front, half[1]), paint)
        parts.append(rod((x, 0, z), (x, front, z), half.min(), paint) if layer % 2 else flat)
    return parts


def rug(length: float, width: float, weave: Material) -> list[Solid]:
    """Centred on the origin, since it lies away from the walls."""
    return [
        block(across(length), across(width), (0, 0.01), Material(weave.ink, gloss=0)),
        block(across(length - 0.1), across(width - 0.1), (0, 0.0104), Material(weave.colour, gloss=0)),
        block(across(length - 0.24), across(width - 0.24), (0, 0.0108), replace(weave, gloss=0)),
    ]


def radiator(width: float) -> list[Solid]:
    fins = divided(-width / 2, width / 2, round(width / 0.09), 0.014)
    parts = [block(x, (0.03, 0.1), (0.16, 0.7), WHITE, 0.02) for x in fins]
    return [*parts, block(across(width - 0.04), (0, 0.04), (0.2, 0.66), Material((0.35, 0.35, 0.35)))]


def curtains(width: float, fabric: Material) -> list[Solid]:
    parts = [rod((-width / 2 - 0.35, 0.08, 2.28), (width / 2 + 0.35, 0.08, 2.28), 0.014, BLACK)]
    folds = [side * (width / 2 + 0.08 * fold) for side in SIDES for fold in range(4)]
    return parts + [rod((x, 0.08, 0.3), (x, 0.08, 2.27), 0.052, fabric, 0.042) for x in folds]


def floor_lamp() -> list[Solid]:
    return [post(0, 0.03, 0.16, BLACK), post(0, 1.4, 0.014, BLACK), post(1.3, 1.62, 0.23, SHADE, 0.15)]


def table_lamp(rng: Generator) -> list[Solid]:
    return moved(standing(lamp(rng, SHADE, BRASS)), (0, 0, 0), scale=0.48)


def houseplant(rng: Generator, height: float) -> list[Solid]:
    leaf = Material((0.3, 0.55, 0.22), (0.1, 0.3, 0.12), "clouds", 1, 0.3)
    return moved(standing(plant(rng, leaf, Material((0.74, 0.42, 0.28)))), (0, 0, 0), scale=height)


def toy_blocks(rng: Generator, count: int) -> list[Solid]:
    """Towers of bricks, scattered within 0.3 m of the origin."""
    parts = []
    for x, y in rng.uniform(-0.3, 0.3, (count, 2)):
        for level in range(rng.integers(1, 4)):
            paint, axes = Material(hsv(rng.random(), 0.8, 0.9), gloss=0.4), turn(2, rng.uniform(0, 90))
            parts.append(box((x, y, 0.06 + level * 0.09), (0.045, 0.045, 0.045), paint, axes, 0.008))
    return parts


def tree(rng: Generator) -> list[Solid]:
    leaves = Material(hsv(rng.uniform(0.2, 0.3), 0.65, 0.66), (0.1, 0.24, 0.1), "clouds", 1.3, 0)
    crowns = rng.uniform((-0.7, -0.7, 1.7, 0.6), (0.7, 0.7, 3, 1), (4, 4))
    return [post(-0.1, 2, 0.14, WALNUT, 0.1), *(ellipsoid(c[:3], c[3], leaves) for c in crowns)]
