"""The built-in world. Each function renders what the cache lacks of a data folder, and returns the folder.

torch is imported only when there is something to render. docs/house.md describes the folders.
"""

from collections.abc import Sequence
from pathlib import Path

from house.categories import CATEGORIES
from house.labelled import write_clips, write_cues, write_objects
from house.recordings import poses, write_people, write_walk
from house.skies import LIGHTINGS
from visual_curricula.machine.disk import cache_root
from visual_curricula.machine.messages import UserError

__all__ = ["CATEGORIES", "LIGHTINGS", "VERSION", "clips", "cues", "objects", "people", "poses", "walk"]

VERSION = 5  # raise it whenever a pixel changes, so that no cache holds a mixture
LIMITS = {
    "steps": (1, 1_000_000),  # frames are named by six digits
    "frames": (1, 1_000_000),
    "every": (1, 1_000_000),
    "size": (8, 1024),
    "seed": (0, 2**32 - 1),
    "instances": (2, 99),  # one is held out, and they are named by two digits
    "views": (1, 100),
    "per_group": (1, 26),  # named by a letter
}


def check_limits(settings: dict[str, int]) -> None:
    for key, value in settings.items():
        low, high = LIMITS[key]
        if not low <= value <= high:
            raise UserError(f"the house's {key} must be from {low:,} to {high:,}, not {value:,}")


def cache_folder(name: str, **settings: int) -> Path:
    check_limits(settings)
    words = [name, *(f"{key}{value}" for key, value in settings.items()), f"v{VERSION}"]
    return cache_root() / "house" / "-".join(words)


def walk(
    steps: int,
    size: int,
    *,
    lightings: Sequence[str] = (),
    between: bool = False,
    edges: bool = False,
    every: int = 1,
    seed: int = 0,
) -> Path:
    """Frames and poses.csv, and on request lightings/, between/ and edges.csv, of steps 0, every, ..."""
    folder = cache_folder("walk", steps=steps, size=size, every=every, seed=seed)
    return write_walk(folder, steps, size, lightings, between, edges, every, seed)


def objects(size: int, *, instances: int = 90, views: int = 16, seed: int = 0) -> Path:
    """train/ and val/, with a folder a category. The last third of the instances are in val/ alone."""
    folder = cache_folder("objects", size=size, instances=instances, views=views, seed=seed)
    return write_objects(folder, size, instances, views, seed)


def cues(size: int, *, instances: int = 90, views: int = 8, seed: int = 0) -> Path:
    """Categories with a shape and a texture each: train/, val/, conflict/, shape-only/ and texture-only/."""
    folder = cache_folder("cues", size=size, instances=instances, views=views, seed=seed)
    return write_cues(folder, size, instances, views, seed)


def people(
    size: int,
    *,
    frames: int = 1200,
    per_group: int = 3,
    poses: bool = False,
    edges: bool = False,
    seed: int = 0,
) -> Path:
    """Homeview's layout: a folder of frames at 30 fps for each infant of three age groups, and each adult."""
    folder = cache_folder("people", size=size, frames=frames, per_group=per_group, seed=seed)
    return write_people(folder, size, frames, per_group, poses, edges, seed)


def clips(size: int, *, instances: int = 30, frames: int = 16, seed: int = 0) -> Path:
    """Toybox's layout: a lossless clip at 5 fps for each instance and transformation."""
    folder = cache_folder("clips", size=size, instances=instances, frames=frames, seed=seed)
    return write_clips(folder, size, instances, frames, seed)
