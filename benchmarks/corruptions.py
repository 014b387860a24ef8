"""Corrupted images a second of processor time, over all 14 corruptions at all five strengths.

Only numpy, pillow and OpenCV are imported, so that `peer` also runs in the older environment that the package
`imagecorruptions` needs. docs/corruptions.md says how to make it.
"""

import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

import cv2
import numpy as np

from benchmarks import plain_corruptions
from visual_curricula.views.corruptions import CORRUPTIONS, STRENGTHS, corrupt


def pictures_of(size: int, count: int) -> np.ndarray:
    """Seeded coloured clouds, with detail at every scale as photographs have."""
    rng = np.random.default_rng(0)
    sides = [2**power for power in range(1, size.bit_length())]
    clouds = [sum(cv2.resize(rng.normal(0, 35, (side, side, 3)), (size, size)) for side in sides) for _ in range(count)]
    return (np.array(clouds) + 120).clip(0, 255).astype(np.uint8)


def rate(work: Callable[[np.ndarray, str, int], object], pictures: np.ndarray) -> float:
    cv2.setNumThreads(0)
    seconds = 0.0
    for name, strength in product(CORRUPTIONS, STRENGTHS):
        work(pictures[:1], name, strength)  # imports and tables are paid for once, and so are not timed
        started = time.process_time()
        work(pictures, name, strength)
        seconds += time.process_time() - started
    return len(pictures) * len(CORRUPTIONS) * len(STRENGTHS) / seconds


def ours(size: int) -> dict[str, Any]:
    def work(pictures: np.ndarray, name: str, strength: int) -> np.ndarray:
        return corrupt(pictures, name, strength, np.arange(len(pictures), dtype=np.uint64))

    return {"rate": rate(work, pictures_of(size, 256 if size <= 64 else 16))}


def peer(size: int) -> dict[str, Any]:
    """The package `imagecorruptions` where it is installed, and otherwise the plain version."""
    package = import_module("imagecorruptions") if find_spec("imagecorruptions") else None
    rng = np.random.default_rng(0)

    def work(pictures: np.ndarray, name: str, strength: int) -> list[np.ndarray]:
        if package:
            return [package.corrupt(picture, corruption_name=name, severity=strength) for picture in pictures]
        return [plain_corruptions.corrupt(picture, name, strength, rng) for picture in pictures]

    pictures = pictures_of(size, 16 if size <= 64 else 1)
    return {"rate": rate(work, pictures), "peer": "imagecorruptions" if package else "plain"}
