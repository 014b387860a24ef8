"""The common corruptions of Hendrycks and Dietterich (2019), less frost, at their published strengths.

This file holds the strengths, and corruption_effects.py what each corruption does. See docs/corruptions.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from visual_curricula.machine.messages import UserError
from visual_curricula.seeds import random_stream
from visual_curricula.views import corruption_effects as effects

STRENGTHS = (1, 2, 3, 4, 5)
PIXELS_AT_ONCE = 2**16  # few enough for the processor's cache


@dataclass(frozen=True)
class Corruption:
    """The tables give the effect's own arguments, in its order, at each of the five strengths."""

    family: str
    effect: Callable[..., np.ndarray]
    at_32: list
    at_224: list


CORRUPTIONS = {
    "gaussian_noise": Corruption(
        "noise", effects.gaussian_noise, [0.04, 0.06, 0.08, 0.09, 0.1], [0.08, 0.12, 0.18, 0.26, 0.38]
    ),
    "shot_noise": Corruption("noise", effects.shot_noise, [500, 250, 100, 75, 50], [60, 25, 12, 5, 3]),
    "impulse_noise": Corruption(
        "noise", effects.impulse_noise, [0.01, 0.02, 0.03, 0.05, 0.07], [0.03, 0.06, 0.09, 0.17, 0.27]
    ),
    "defocus_blur": Corruption(
        "blur",
        effects.defocus_blur,
        [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
        [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    ),
    "glass_blur": Corruption(
        "blur",
        effects.glass_blur,
        [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
        [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    ),
    "motion_blur": Corruption(
        "blur",
        effects.motion_blur,
        [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
        [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    ),
    "zoom_blur": Corruption(
        "blur",
        effects.zoom_blur,
        [(7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)],
        [(12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03)],
    ),
    "snow": Corruption(
        "weather",
        effects.snow,
        [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
        [
            (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
            (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
            (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
            (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
        ],
    ),
    "fog": Corruption(
        "weather",
        effects.fog,
        [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
        [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    ),
    "brightness": Corruption("weather", effects.brightness, [0.05, 0.1, 0.15, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4, 0.5]),
    "contrast": Corruption("digital", effects.contrast, [0.75, 0.5, 0.4, 0.3, 0.15], [0.4, 0.3, 0.2, 0.1, 0.05]),
    "elastic_transform": Corruption(
        "digital",
        effects.elastic_transform,
        [(0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)],
        # The published shares are of 244 px, not 224.
        [(488, 170.8, 24.4), (488, 19.52, 48.8), (12.2, 2.44, 4.88), (17.08, 2.44, 4.88), (29.28, 2.44, 4.88)],
    ),
    "pixelate": Corruption("digital", effects.pixelate, [0.95, 0.9, 0.85, 0.75, 0.65], [0.6, 0.5, 0.4, 0.3, 0.25]),
    "jpeg_compression": Corruption("digital", effects.jpeg_compression, [80, 65, 58, 50, 40], [25, 18, 15, 10, 7]),
}
FAMILIES: dict[str, tuple[str, ...]] = {
    family: tuple(name for name, corruption in CORRUPTIONS.items() if corruption.family == family)
    for family in ("noise", "blur", "weather", "digital")
}


def table_size(size: int) -> int:
    """The published size that is nearer by ratio: 32 up to 84 px, and 224 above."""
    return 32 if size / 32 < 224 / size else 224


def arguments_of(name: str, strength: int, size: int) -> tuple:
    """The published row for pictures of this size."""
    if name not in CORRUPTIONS:
        raise UserError(f"there is no corruption {name!r}; choose from {', '.join(CORRUPTIONS)}")
    if strength not in STRENGTHS:
        raise UserError(f"a corruption's strength is 1, 2, 3, 4 or 5, not {strength!r}")
    table = CORRUPTIONS[name].at_32 if table_size(size) == 32 else CORRUPTIONS[name].at_224
    row = table[strength - 1]
    return row if isinstance(row, tuple) else (row,)


def corrupt(pictures: np.ndarray, name: str, strength: int, seeds: np.ndarray) -> np.ndarray:
    """Corrupt (n, size, size, 3) uint8 RGB pictures. Each result depends on no other picture, and on its own seed."""
    if pictures.dtype != np.uint8 or pictures.ndim != 4 or pictures.shape[2:] != (pictures.shape[1], 3):
        raise UserError(f"corruptions need uint8 pictures (n, size, size, 3), not {pictures.dtype} {pictures.shape}")
    if np.shape(seeds) != (len(pictures),):
        raise UserError(f"give one seed for each of the {len(pictures)} pictures, not an array of {np.shape(seeds)}")
    size = pictures.shape[1]
    arguments = arguments_of(name, strength, size)
    # With one seed, each corruption and strength still draws numbers of its own.
    keys = np.asarray(seeds, np.uint64) ^ random_stream(0, name, strength).integers(2**64, dtype=np.uint64)
    corrupted = np.empty(pictures.shape, np.uint8)
    at_once = max(PIXELS_AT_ONCE // size**2, 1)
    for start in range(0, len(pictures), at_once):
        part = slice(start, start + at_once)
        batch = effects.Pictures(np.ascontiguousarray(pictures[part]), keys[part], table_size(size))
        corrupted[part] = CORRUPTIONS[name].effect(batch, *arguments)
    return corrupted
