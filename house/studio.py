"""Pictures of one object alone, under a light that stays with the camera."""

from collections.abc import Sequence

import numpy as np
import torch

from house.solids import Solid
from house.surface import displayed, frames_a_batch, highlight, look, pixels, scene, unit
from house.trace import cameras, dot, take_columns, tensor


def render(
    solids: Sequence[Solid],
    position: np.ndarray,
    rotation: np.ndarray,
    spread: float,
    key: np.ndarray,
    size: int,
) -> np.ndarray:
    """(B, size, size, 4) uint8: RGB on black, and the share of the pixel that the object covers.

    `key` is (B, 3): the way to the light, as forward, left and up from the camera.
    """
    world, batch, images = scene(solids), frames_a_batch(size), []
    toward = unit(tensor((rotation * key[:, None]).sum(-1).T))
    for start in range(0, len(position), batch):
        some = slice(start, start + batch)
        points = look(world, cameras(position[some], rotation[some], spread), size)
        way = take_columns(toward[:, some], points.frame)
        facing = dot(points.normal, way)
        light = points.albedo * (0.42 + 0.16 * facing + 0.85 * facing.clamp(min=0)) + highlight(points, way)
        images.append(pixels(points, torch.cat([displayed(light) * points.hit, points.hit[None]])))
    return np.concatenate(images)
