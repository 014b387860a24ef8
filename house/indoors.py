"""Pictures of the house. It never moves, so its shadows are traced once, from each light, and looked up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from house.building import DEPTH, FACING, HEIGHT, ROOMS, WIDTH, WINDOWS, build, room_at
from house.route import rotations
from house.skies import DEFAULT, SKIES, Sky
from house.solids import Solid, bounds, contains, turn
from house.surface import (
    Points,
    Scene,
    displayed,
    frames_a_batch,
    highlight,
    look,
    lookup,
    pixels,
    scene,
    unit,
    where_positive,
)
from house.trace import Cameras, cameras, dot, onto, take_columns, tensor, trace, unpack
from visual_curricula.machine.hardware import default_device

SPREAD = 0.6  # a field of view of 62 degrees
VOXEL, PAD = 0.07, 0.42
ROOM_CELL = 0.2  # every wall lies on a multiple of it
SUN_DISTANCE = 24.0


@dataclass(frozen=True, eq=False)
class Lights:
    """Lights with variance shadow maps, which can be blurred and so give soft shadows in one look-up."""

    view: Cameras
    moments: Tensor  # (3, lights x size, size) the mean of depth and of its square, and the most depth nearby
    datum: float  # taken from every depth, to keep its square exact


@dataclass(frozen=True, eq=False)
class LitHouse:
    scene: Scene
    rooms: Tensor  # (cells east, cells north) the room's index, with a border of -1
    crowding: tuple[Tensor, Tensor]  # (1, X, Y, Z) how much of the space is filled, close by and further off
    lamps: Lights  # one a room
    windows: Lights  # one a room
    suns: dict[str, Lights]  # by lighting, added by `prepare`


def lights(world: Scene, view: Cameras, size: int, blur: int, datum: float = 0) -> Lights:
    depth = unpack(trace(world.geometry, view, size))[0].sub_(datum).clamp_(max=9)
    moments = torch.stack([depth.mean(0), depth.square().mean(0)])
    moments = functional.avg_pool2d(moments, blur, 1, blur // 2, count_include_pad=False)
    deepest = functional.max_pool2d(depth.amax(0, keepdim=True), blur + 2, 1, blur // 2 + 1)
    return Lights(view, torch.cat([moments, deepest]).flatten(1, 2), datum)


def crowding(solids: Sequence[Solid]) -> tuple[Tensor, Tensor]:
    grid = np.moveaxis(np.mgrid[tuple(slice(-PAD, end + PAD, VOXEL) for end in (WIDTH, DEPTH, HEIGHT))], 0, -1)
    filled = (room_at(grid[..., 0], grid[..., 1]) < 0) | (grid[..., 2] < 0) | (grid[..., 2] > HEIGHT)
    first, last = (((corner + PAD) / VOXEL).astype(int).clip(0) for corner in bounds(solids))
    for solid, low, high in zip(solids, first, last + 2, strict=True):
        if np.sort(solid.half)[1] > 0.04:  # thin rods shade nothing
            cells = tuple(map(slice, low, high))
            filled[cells] |= contains(solid, grid[cells], max(0, VOXEL / 2 - solid.half.min()))

    def blurred(metres: float) -> Tensor:
        volume: np.ndarray = filled.astype(np.float32)
        for _ in range(3):
            rows = cv2.GaussianBlur(volume.reshape(-1, volume.shape[2]), (0, 1), metres / VOXEL)
            volume = np.moveaxis(rows.reshape(volume.shape), 2, 0)
        return tensor(volume[None])

    return blurred(0.075), blurred(0.24)


def lit_house(seed: int) -> LitHouse:
    return _lit_house(seed, default_device())


@lru_cache(maxsize=1)
def _lit_house(seed: int, device: torch.device) -> LitHouse:
    """The device is an argument so that a house which was built on another is not used again."""
    solids = build(seed).solids
    world = scene(solids)
    x, y = np.mgrid[-ROOM_CELL : WIDTH + ROOM_CELL : ROOM_CELL, -ROOM_CELL : DEPTH + ROOM_CELL : ROOM_CELL]
    rooms = tensor(room_at(x + ROOM_CELL / 2, y + ROOM_CELL / 2)).long()
    ceilings = np.array([(sum(room.x) / 2, sum(room.y) / 2, HEIGHT - 0.25) for room in ROOMS])
    lamps = cameras(ceilings, np.array([turn(1, 90)] * len(ROOMS)), 2.6)
    main = [next((side, window) for at, side, window in WINDOWS if at is room) for room in ROOMS]
    inward = np.array([turn(2, FACING[side] + 90) for side, _ in main])
    windows = cameras(np.array([(w.x, w.y, 1.65) for _, w in main]) + 0.1 * inward[..., 0], inward, 2.4)
    return LitHouse(world, rooms, crowding(solids), lights(world, lamps, 224, 3), lights(world, windows, 144, 3), {})


def prepare(seed: int, names: Sequence[str]) -> LitHouse:
    """The house, house to be rendered under the named lightings."""
    house = lit_house(seed)
    for name in names:
        sky = SKIES[name]
        if any(sky.sun) and name not in house.suns:
            rotation = turn(2, sky.azimuth + 180) @ turn(1, sky.elevation)
            position = (WIDTH / 2, DEPTH / 2, 1) - SUN_DISTANCE * rotation[:, 0]
            view = cameras(position[None], rotation[None], 0.35)
            house.suns[name] = lights(house.scene, view, 512, 1, SUN_DISTANCE)
    return house


def light_reaching(source: Lights, position: Tensor, which: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """For each point: the share of light `which` that reaches it, the way to it, and the depth before it."""
    view, size = source.view, source.moments.shape[2]
    origin, axes = view.position, view.axes
    if which is not None:
        origin, axes = take_columns(origin, which), take_columns(axes.flatten(0, 1), which).view(3, 3, -1)
    offset = position - origin
    local = onto(axes, offset)
    flat = local[:2] / (local[2].clamp(min=1e-3) * view.spread)
    column, row = (flat + 1).mul_(size / 2).sub_(0.5).clamp_(0, size - 1)
    mean, square, deepest = lookup(source.moments, row if which is None else row + which * size, column)
    variance = (square - mean * mean).clamp_(min=2e-4)
    depth = local[2] - source.datum
    behind = (depth - mean).clamp_(min=0)
    # Chebyshev's bound leaks light at its low end, and where one shadow's edge crosses another shadow.
    share = (variance / behind.square_().add_(variance)).sub_(0.25).div_(0.75).clamp_(min=0)
    share.mul_(where_positive(deepest + 0.05 - depth))
    off_map = flat.abs().amax(0).sub_(0.9).mul_(10).clamp_(0, 1)
    return torch.maximum(share, off_map), offset.neg_(), local[2]


def reflected_light(house: LitHouse, points: Points, lifted: Tensor) -> tuple[Tensor, Tensor]:
    """The (3, N) light that each point sends back for a unit of daylight, and for a unit of lamplight."""
    normal = points.normal
    east, north = (
        (lifted[axis] / ROOM_CELL + 1).clamp_(0, cells - 1).long() for axis, cells in enumerate(house.rooms.shape)
    )
    room = house.rooms.flatten()[east * house.rooms.shape[1] + north]
    outdoors, room = (room < 0).float(), room.clamp(min=0)

    close, further = (
        lookup(volume, *torch.add(points.position, normal, alpha=reach).add_(PAD).div_(VOXEL))[0]
        for volume, reach in zip(house.crowding, (0.13, 0.36), strict=True)
    )
    openness = (1.05 - 0.85 * close).mul_(1.06 - 0.8 * further)

    share, way, _ = light_reaching(house.lamps, lifted, room)
    strength, way = share.mul_(5).div_(dot(way, way).add_(2.5)), unit(way)
    lamp = dot(normal, way).clamp_(min=0).mul_(strength).add_(openness, alpha=0.22).mul_(1 - outdoors)
    shine = highlight(points, way).mul_(strength)

    share, way, ahead = light_reaching(house.windows, lifted, room)
    square = dot(way, way).add_(0.05)
    strength = share.mul_(ahead.clamp(min=0)).div_(square.sqrt()).mul_(5.5).div_(square.add_(4))
    way = unit(way)
    day = dot(normal, way).clamp_(min=0).mul_(strength).add_(openness, alpha=0.27)
    day.lerp_(1.15 + 0.45 * normal[2], outdoors)
    by_day = torch.addcmul(highlight(points, way).mul_(strength), points.albedo, day)
    by_lamp = torch.addcmul(shine, points.albedo, lamp.add_(points.glow, alpha=2))

    blue = torch.lerp(tensor([[1.9], [2.0], [2.1]]), tensor([[0.4], [0.8], [1.7]]), (points.ray[2] * 3).clamp(0, 1))
    return blue.lerp_(by_day, points.hit), by_lamp.mul_(points.hit)


def sunlight(sun: Lights, sky: Sky, points: Points, lifted: Tensor) -> Tensor:
    share, way, _ = light_reaching(sun, lifted)
    facing = dot(points.normal, unit(way))
    return (points.albedo * tensor(sky.sun)[:, None]).mul_(share.mul_(points.hit).mul_(facing.clamp_(min=0)))


def render(house: LitHouse, poses: np.ndarray, size: int, names: Sequence[str] = (DEFAULT,)) -> np.ndarray:
    """(B, 7) poses -> (lightings, B, size, size, 3) uint8 RGB. Each view is traced once."""
    batch = frames_a_batch(size)
    images = np.empty((len(names), len(poses), size, size, 3), np.uint8)
    for start in range(0, len(poses), batch):
        some = poses[start : start + batch]
        points = look(house.scene, cameras(some[:, :3], rotations(some), SPREAD), size)
        lifted = torch.add(points.position, points.normal, alpha=0.035)  # so that no surface shades itself
        by_day, by_lamp = reflected_light(house, points, lifted)
        for name, frames in zip(names, images, strict=True):
            sky = SKIES[name]
            light = (by_day * tensor(sky.daylight)[:, None]).addcmul_(by_lamp, tensor(sky.lamps)[:, None])
            if any(sky.sun):
                light += sunlight(house.suns[name], sky, points, lifted)
            frames[start : start + batch] = pixels(points, displayed(light))
    return images
