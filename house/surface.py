"""From hits to points with a position, a normal and a colour, and from lit points back to pixels.

All four samples of a pixel are traced, but a sample is shaded only if it meets another solid than the
pixel's first does. Textures are smoothed by their own blurred levels instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from house.patterns import LEVELS, NAMES, TEXELS, atlas
from house.solids import BOX, ELLIPSOID, Solid
from house.trace import (
    MISS,
    SAMPLES,
    Cameras,
    Geometry,
    dot,
    geometry,
    onto,
    take_columns,
    tensor,
    trace,
    unpack,
)
from visual_curricula.machine.hardware import default_device
from visual_curricula.views.pixels import LUMA


@dataclass(frozen=True, eq=False)
class Scene:
    geometry: Geometry
    table: Tensor  # (29, P) all that shading needs of each solid, so that one look-up fetches it


@dataclass(frozen=True, eq=False)
class Points:
    """The first sample of every pixel, in order, and then the extra ones."""

    shape: tuple[int, int, int]  # frames, rows, columns
    extra: Tensor  # the pixel of each extra point
    frame: Tensor  # (N,)
    hit: Tensor  # (N,) 1 on a solid and 0 on the background
    ray: Tensor  # (3, N) unit
    position: Tensor  # (3, N)
    normal: Tensor  # (3, N)
    albedo: Tensor  # (3, N) linear
    gloss: Tensor  # (N,)
    glow: Tensor  # (N,)


def scene(solids: Sequence[Solid]) -> Scene:
    rows = []
    for solid in solids:
        paint = solid.material
        placement = (*solid.axes.T.flat, *(solid.centre @ solid.axes), *solid.half)
        form = (solid.kind == BOX, solid.kind == ELLIPSOID, (solid.taper - 1) / 2, max(solid.bevel, 1e-5))
        finish = (NAMES.index(paint.pattern) * LEVELS, 1 / paint.repeat, paint.gloss, paint.glow)
        rows.append((*placement, *paint.colour, *paint.ink, *form, *finish))
    return Scene(geometry(solids), tensor(np.array(rows).T))


@cache
def textures(device: torch.device) -> Tensor:
    return tensor(atlas()[None]).to(device)


def lookup(volume: Tensor, *index: Tensor) -> Tensor:
    """A (C, ...) image or volume, interpolated at an (N,) index for each of its axes: (C, N)."""
    scaled = [i * (2 / (n - 1)) - 1 for i, n in zip(index, volume.shape[1:], strict=True)]
    grid = torch.stack(scaled[::-1], -1).view(*[1] * len(index), -1, len(index))
    return functional.grid_sample(volume[None], grid, padding_mode="border", align_corners=True).flatten(2)[0]


def unit(vector: Tensor) -> Tensor:
    return vector / dot(vector, vector).add_(1e-20).sqrt_()


def where_positive(value: Tensor) -> Tensor:
    """1 where positive and 0 elsewhere. Blending by it is several times faster on a CPU than `where`."""
    return value.sign().clamp_(min=0)


def normals(local: Tensor, half: Tensor, form: Tensor) -> Tensor:
    """Unit normals at (3, N) points, both in the solid's own frame."""
    is_box, is_ellipsoid, slope, bevel = form
    beyond = local.abs() - half
    flat = (beyond - beyond.amax(0)).add_(bevel).clamp_(min=0).mul_(local.sign())
    x, y, z = scaled = local / half
    radius = (1 + slope).addcmul_(slope, z)
    off_side = ((x * x).addcmul_(y, y).sqrt_() - radius).abs_().mul_(half[0])
    cap = where_positive(off_side - beyond[2].abs())
    cone = torch.stack([x, y, -slope * radius]).mul_(1 - cap)
    cone[2].addcmul_(cap, z)
    return unit(cone.lerp_(scaled, is_ellipsoid).div_(half).lerp_(flat, is_box))


def pattern_at(point: Tensor, normal: Tensor, layer: Tensor, footprint: Tensor) -> Tensor:
    """The pattern, projected along the solid's axis nearest the normal. Lengths are in tiles."""
    nx, ny, nz = normal.abs()
    from_above = where_positive(nz - torch.maximum(nx, ny))
    from_x = where_positive(nx - ny).mul_(1 - from_above)
    u, v = torch.lerp(point[0], point[1], from_x), torch.lerp(point[2], point[1], from_above)
    level = (footprint * TEXELS).log2_().clamp_(0, LEVELS - 1)
    return lookup(textures(default_device()), layer + level, (v - v.floor()) * TEXELS, (u - u.floor()) * TEXELS)[0]


def frames_a_batch(size: int) -> int:
    return max(1, (2**21 if default_device().type == "cuda" else 2**16) // size**2)


def look(world: Scene, view: Cameras, size: int) -> Points:
    hits = trace(world.geometry, view, size).flatten(1)
    solid = unpack(hits)[1]
    sample, extra = (solid[1:] != solid[0]).nonzero().T
    hits = torch.cat([hits[0], hits[1:][sample, extra]])
    depth, solid = unpack(hits)
    hit = (hits != MISS).float()

    frames, pitch = view.position.shape[1], 2 * view.spread / size
    grid = torch.arange(size, device=hits.device) * pitch - view.spread
    right, down, forward = view.axes[..., None, None]
    corner = (forward + right * grid + down * grid[:, None]).flatten(1)  # (3, pixels)
    offset = (right[..., 0] * tensor(SAMPLES)[:, 0] + down[..., 0] * tensor(SAMPLES)[:, 1]) * pitch
    frame = torch.arange(frames, device=hits.device).repeat_interleave(size * size)
    first = (corner.view(3, frames, -1) + offset[..., :1]).flatten(1)
    ray = torch.cat([first, corner[:, extra] + offset[:, frame[extra], sample + 1]], 1)
    frame = torch.cat([frame, frame[extra]])
    position = take_columns(view.position, frame).addcmul_(ray, depth)
    ray = unit(ray)

    columns = take_columns(world.table, solid.clamp_(max=world.table.shape[1] - 1).long())
    axes, centre, half, colour, ink, form, (layer, tiling, gloss, glow) = columns.split([9, 3, 3, 3, 3, 4, 4])
    axes = axes.view(3, 3, -1)
    turned = onto(axes, position)  # not centred, so that a pattern runs on across the pieces of a wall
    local_normal = normals(turned - centre, half, form)
    normal = dot(axes, local_normal)
    footprint = depth * pitch * tiling / dot(normal, ray).abs_().clamp_(min=0.04).sqrt_()
    albedo = torch.lerp(colour, ink, pattern_at(turned * tiling, local_normal, layer, footprint)).square_()
    return Points((frames, size, size), extra, frame, hit, ray, position, normal, albedo, gloss, glow)


def highlight(points: Points, toward_light: Tensor) -> Tensor:
    """The Blinn-Phong highlight, with an exponent of 32."""
    sheen = dot(points.normal, unit(toward_light - points.ray)).clamp_(min=0.3)
    for _ in range(5):
        sheen.square_()
    return sheen.mul_(points.gloss)


def displayed(light: Tensor) -> Tensor:
    """(3, N) linear light -> 0 to 1. The curve gives the house the contrast, brightness and saturation of photos."""
    grey = (light[0] * LUMA[0]).add_(light[1], alpha=LUMA[1]).add_(light[2], alpha=LUMA[2])
    light = (light - grey).mul_(0.75).add_(grey)
    return light / (light * light).add_(0.4).sqrt_()


def pixels(points: Points, values: Tensor) -> np.ndarray:
    """(C, N) values from 0 to 1 -> (frames, rows, columns, C) uint8, each pixel the mean of its samples."""
    levels = (values * (255 * 16)).int()  # whole numbers, whose sum does not depend on its order
    first, extra = levels.split([values.shape[1] - len(points.extra), len(points.extra)], 1)
    total = (first * len(SAMPLES)).scatter_add_(
        1, points.extra.expand_as(extra), extra - take_columns(first, points.extra)
    )
    mean = total.add_(8 * len(SAMPLES)).div_(16 * len(SAMPLES), rounding_mode="trunc").byte()
    return torch.stack(list(mean), -1).view(*points.shape, -1).cpu().numpy()
