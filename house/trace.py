"""Which solid each ray meets first.

A picture is cut into tiles. A solid is tested only against the tiles that its projected box covers, and
only where it is nearer than something already drawn there. No step uses a matrix product, so a frame's
pixels depend neither on its batch nor on a GPU's reduced-precision settings.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from house.solids import Solid
from visual_curricula.machine.hardware import default_device

SAMPLES = ((0.375, 0.125), (0.875, 0.375), (0.125, 0.625), (0.625, 0.875))  # a rotated grid in the pixel
NEAR, FAR = 0.02, 40.0
# A hit is one int32, with the depth in its high bits and the solid in its low bits, so the least is the nearest.
SOLID_BITS, DEPTH_BITS = 13, 18
DEPTH_STEP = FAR / 2**DEPTH_BITS
MISS = 2**31 - 1
SIGNS = tuple(itertools.product((-1.0, 1.0), repeat=3))
EDGES = tuple((corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit)


def tensor(values: object) -> Tensor:
    return torch.as_tensor(np.ascontiguousarray(values, np.float32), device=default_device())


@dataclass(frozen=True, eq=False)
class Geometry:
    """Solids as tensors. Here and below, the long dimension is last, where the CPU vectorises."""

    centre: Tensor  # (3, P)
    half: Tensor  # (3, P)
    axes: Tensor  # (3 axes, 3, P)
    kind: Tensor  # (P,)
    taper: Tensor  # (P,)
    wall: Tensor  # (P,) bool


def geometry(solids: Sequence[Solid]) -> Geometry:
    assert len(solids) < 2**SOLID_BITS - 1
    names = ("centre", "half", "axes", "kind", "taper", "wall")
    centre, half, axes, kind, taper, wall = (
        tensor(np.array([getattr(solid, name) for solid in solids]).T) for name in names
    )
    return Geometry(centre, half, axes, kind, taper, wall > 0)


@dataclass(frozen=True, eq=False)
class Cameras:
    position: Tensor  # (3, B)
    axes: Tensor  # (right, down and forward, 3, B)
    spread: float  # the tangent of half the field of view


def cameras(position: np.ndarray, rotation: np.ndarray, spread: float) -> Cameras:
    """From (B, 3) positions and (B, 3, 3) rotations, whose columns are forward, left and up."""
    forward, left, up = rotation.T
    return Cameras(tensor(position.T), tensor([-left, -up, forward]), spread)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The dot product over the first dimension, which has length 3."""
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2])


def take_columns(table: Tensor, index: Tensor) -> Tensor:
    """`table[:, index]`, faster."""
    return table.gather(1, index.expand(len(table), -1))


def onto(axes: Tensor, vector: Tensor) -> Tensor:
    """A (3, ...) vector's components along (3 axes, 3, ...)."""
    return dot(axes.transpose(0, 1), vector)


# Each takes rays in the solid's own frame, where it fills the cube from -1 to 1: origins (3, M, 1),
# directions (3, M, rays) and tapers (M, 1). It returns the distance to the entry, and NaN for a miss.


def enter_box(origin: Tensor, direction: Tensor, taper: Tensor) -> Tensor:
    inverse = direction.reciprocal_()
    middle, half = inverse * -origin, inverse.abs_()
    entry, leave = (middle - half).amax(0), middle.add_(half).amin(0)
    return entry.masked_fill_(entry > leave, torch.nan)


def closest(origin: Tensor, direction: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where a ray passes the centre. Solving from there keeps small, far solids exact in float32."""
    square = dot(direction, direction)
    along = dot(direction, -origin).div_(square)
    return along, torch.addcmul(origin, direction, along), square


def enter_ellipsoid(origin: Tensor, direction: Tensor, taper: Tensor) -> Tensor:
    along, point, square = closest(origin, direction)
    return along.sub_((1 - dot(point, point)).div_(square).sqrt_())


def enter_cone(origin: Tensor, direction: Tensor, taper: Tensor) -> Tensor:
    along, (x, y, z), _ = closest(origin, direction)
    dx, dy, dz = direction
    slope = (taper - 1) / 2
    radius, growth = torch.addcmul(1 + slope, slope, z), slope * dz
    a = (dx * dx).addcmul_(dy, dy).addcmul_(growth, growth, value=-1)
    b = (x * dx).addcmul_(y, dy).addcmul_(radius, growth, value=-1)
    c = (x * x).addcmul_(y, y).addcmul_(radius, radius, value=-1)
    side = (b * b).addcmul_(a, c, value=-1).sqrt_().add_(b).div_(a).neg_()
    side.masked_fill_(torch.addcmul(z, side, dz).abs_() > 1, torch.nan)
    cap = (dz.sign().add_(z)).div_(dz).neg_()
    on_cap = (a * cap).add_(b, alpha=2).mul_(cap).add_(c) <= 0
    return torch.where(on_cap, cap, side).add_(along)


ENTER = (enter_box, enter_ellipsoid, enter_cone)  # by kind


def outline(centre: Tensor, arms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (2, M) corners of the rectangles that boxes cover on the plane at depth 1, and their least depths.

    `centre` is (3, M) and `arms` (3 half-edges, 3, M), in the camera's frame.
    """
    corners = centre[:, None] + dot(arms[:, :, None], tensor(SIGNS).T[:, None, :, None])  # (3, 8, M)
    start, end = (corners[:, list(ends)] for ends in zip(*EDGES, strict=True))
    cut = start[:2] + (end[:2] - start[:2]) * ((NEAR - start[2]) / (end[2] - start[2]))
    points = torch.cat([corners[:2] / corners[2], cut / NEAR], 1)
    unseen = torch.cat([corners[2] < NEAR, (start[2] < NEAR) == (end[2] < NEAR)])
    low, high = points.masked_fill(unseen, 1e6).amin(1), points.masked_fill_(unseen, -1e6).amax(1)
    return low, high, corners[2].amin(0)


def covered(first: Tensor, last: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Every tile in each of M ranges, given as (2, M) corners: the range's index, the column and the row."""
    wide, tall = (last - first + 1).clamp_(min=0)
    counts = wide * tall
    owner = torch.repeat_interleave(counts)
    nth = torch.arange(len(owner), device=owner.device) - (counts.cumsum(0) - counts)[owner]
    wide = wide[owner]
    row = nth // wide
    return owner, first[0][owner] + nth - row * wide, first[1][owner] + row


def trace(world: Geometry, view: Cameras, size: int) -> Tensor:
    """The nearest hit of each sample of each pixel: (samples, B, size, size) int32, for `unpack`."""
    side = 4 if size <= 96 else 8
    tiles, frames, pixel = -(-size // side), view.position.shape[1], 2 * view.spread / size
    offsets = tensor([(i + x, j + y) for x, y in SAMPLES for j in range(side) for i in range(side)]).T * pixel

    centre = onto(view.axes[..., None], world.centre[:, None] - view.position[..., None])  # (3, B, P)
    margin = dot(world.half, world.half).sqrt() * (1 + view.spread**2) ** 0.5
    frame, solid = (centre[:2].abs().amax(0) - view.spread * centre[2] < margin).nonzero().T
    centre, half = centre[:, frame, solid], world.half[:, solid]
    axes = torch.stack([onto(view.axes[..., frame], axis) for axis in world.axes[..., solid]])
    low, high, nearest = outline(centre, axes * half[:, None])
    first = ((low + view.spread) / (pixel * side)).floor_().clamp_(0, tiles).long()
    last = ((high + view.spread) / (pixel * side)).floor_().clamp_(-1, tiles - 1).long()
    origin, to_local = -onto(axes, centre) / half, axes / half[:, None]

    owner, column, row = covered(first, last)
    tile = (frame[owner] * tiles + row) * tiles + column
    # Near walls, then far walls, then all else: each pass hides most of the next.
    pass_of = torch.where(world.wall[solid], (nearest > 1.5).long(), 2 + world.kind[solid].long())[owner]
    nearest, labels = nearest[owner], solid.int()
    hits = torch.full((frames * tiles * tiles, offsets.shape[1]), MISS, dtype=torch.int32, device=default_device())
    chunk = (2**23 if hits.is_cuda else 2**16) // offsets.shape[1]  # a CPU's chunk stays in its cache
    for number, enter in enumerate((enter_box, enter_box, *ENTER)):
        farthest = unpack(hits.amax(1))[0] + DEPTH_STEP
        pairs = ((pass_of == number) & (nearest <= farthest[tile])).nonzero()[:, 0]
        which, where = owner[pairs], tile[pairs]
        across, down, ahead = to_local[..., which, None].unbind(1)  # (3, pairs, 1) each
        u, v = torch.stack([column[pairs], row[pairs]])[..., None] * (pixel * side) - view.spread
        corner = torch.addcmul(ahead, across, u).addcmul_(down, v)
        starts, tapers, names = origin[:, which, None], world.taper[solid[which], None], labels[which, None]
        for begin in range(0, len(pairs), chunk):
            part = slice(begin, begin + chunk)
            direction = (across[:, part] * offsets[0]).addcmul_(down[:, part], offsets[1]).add_(corner[:, part])
            depth = enter(starts[:, part], direction, tapers[part]).nan_to_num_(FAR)
            depth = torch.threshold_(depth, NEAR, FAR).mul_(1 / DEPTH_STEP).clamp_(max=2**DEPTH_BITS - 1)
            keys = depth.int().mul_(2**SOLID_BITS).add_(names[part])
            hits.scatter_reduce_(0, where[part, None].expand_as(keys), keys, "amin")
    hits = hits.view(frames, tiles, tiles, len(SAMPLES), side, side).permute(3, 0, 1, 4, 2, 5)
    hits = hits.reshape(len(SAMPLES), frames, tiles * side, tiles * side)[..., :size, :size]
    return hits.masked_fill(hits > MISS - 2**SOLID_BITS, MISS).contiguous()


def unpack(hits: Tensor) -> tuple[Tensor, Tensor]:
    """The depth along the camera's axis, and the solid's index. Neither means anything at a MISS."""
    return ((hits >> SOLID_BITS) + 0.5) * DEPTH_STEP, hits & (2**SOLID_BITS - 1)
