"""The labelled sets: objects, shape and texture cues, and clips. An instance is one job."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from house.categories import CATEGORIES, instance
from house.patterns import MOTIFS, TEXELS, patterns
from house.solids import Material, Solid, box, hsv, reach, turn
from house.store import MAIN_PART, Files, fill, image_bytes
from visual_curricula.machine.messages import UserError
from visual_curricula.readers.holdout import training_count
from visual_curricula.readers.images import encoded

SPREAD = 0.28  # a field of view of 31 degrees
TEXTURES = dict(zip(CATEGORIES, MOTIFS, strict=True))
GREY = Material((0.97, 0.97, 0.97), gloss=0)
TOYBOX_GROUPS = dict.fromkeys(("bear", "duck", "giraffe"), "animals") | dict.fromkeys(("airplane", "car"), "vehicles")
TRANSFORMATIONS = ("present", *(f"r{a}{way}" for a in "xyz" for way in ("plus", "minus")), "tx", "ty", "tz")
# The picture's axes as forward, left and up: x is to the right, y up and z towards the camera.
PICTURE_AXES = {"x": (1, -1), "y": (2, 1), "z": (0, -1)}
CLIP_FPS = 5
MakeFiles = Callable[[str, int, bool, list[Solid], Generator], dict[str, bytes]]


def write_set(folder: Path, instances: int, seed: int, stream: int, frames: int, size: int, make: MakeFiles) -> Path:
    """For each instance, call `make(category, number from 1, whether it is held out, solids, random generator)`."""
    trained = training_count(instances)

    def job(number: int) -> Files:
        kind, nth = divmod(number, instances)
        held_out = nth >= trained
        index = nth - trained if held_out else nth
        solids = instance(CATEGORIES[kind], index, seed, held_out)
        rng = np.random.default_rng([seed, stream, kind, held_out, index])
        files = make(CATEGORIES[kind], nth + 1, held_out, solids, rng)
        return {(MAIN_PART, name): content for name, content in files.items()}

    return fill(folder, {MAIN_PART: image_bytes(size)}, [frames] * (len(CATEGORIES) * instances), lambda _: job)


def viewpoints(rng: Generator, count: int) -> np.ndarray:
    """(count, 3, 3) camera rotations round the full circle, from a little above and a little tilted."""
    yaws = (np.arange(count) + rng.random(count)) * 360 / count + rng.uniform(0, 360)
    pitches, rolls = rng.uniform((5, -10), (30, 10), (count, 2)).T
    return np.array([turn(2, y) @ turn(1, p) @ turn(0, r) for y, p, r in zip(yaws, pitches, rolls, strict=True)])


def key_lights(rng: Generator, count: int) -> np.ndarray:
    return rng.uniform((-1, -0.9, 0.4), (-0.6, 0.9, 1), (count, 3))


def portraits(solids: Sequence[Solid], rng: Generator, count: int, size: int) -> np.ndarray:
    """(count, size, size, 4) views in which the object spans about 74% to 90% of the frame."""
    from house import studio

    rotation = viewpoints(rng, count)
    directions = rotation.transpose(0, 2, 1).reshape(-1, 3)
    high, low = (sign * reach(solids, sign * directions).max(0).reshape(count, 3) for sign in (1, -1))
    half = (high - low)[:, 1:].max(1) / 2
    fill_share = rng.uniform(0.74, 0.9, count)
    frame = half / fill_share  # half the frame's width, at the object
    slack = (frame - half)[:, None] * rng.uniform(-0.6, 0.6, (count, 2))
    position = (high + low) / 2 + np.column_stack([-frame / SPREAD - (high - low)[:, 0] / 6, slack])
    position = (rotation * position[:, None]).sum(-1)
    return studio.render(solids, position, rotation, SPREAD, key_lights(rng, count), size)


def swatch(pattern: str, rng: Generator, size: int, tiles: float, tilt: float) -> np.ndarray:
    """(size, size, 1) of a pattern, about `tiles` across, shifted at random and turned by up to `tilt`."""
    angle, scale = rng.uniform(-tilt, tilt), rng.uniform(0.88, 1.12) * tiles * TEXELS / (3 * size)
    matrix = np.column_stack([turn(2, angle)[:2, :2] * scale, rng.uniform(0, TEXELS, 2)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    large = cv2.warpAffine(patterns()[pattern], matrix, (3 * size,) * 2, flags=flags, borderMode=cv2.BORDER_WRAP)
    return cv2.resize(large, (size, size), interpolation=cv2.INTER_AREA)[..., None]


def pale(rng: Generator) -> np.ndarray:
    return np.array(hsv(*rng.uniform((0, 0, 0.8), (1, 0.2, 0.96))))


def contrasting(solids: Sequence[Solid], rng: Generator) -> np.ndarray:
    """Any colour, light or dark, that is far from the object's own.

    Against pale backdrops alone, an untrained encoder reads silhouettes so well that little is left to learn.
    """
    taken = np.array([solid.material.colour for solid in solids])
    while True:
        colour = np.array(hsv(*rng.uniform((0, 0, 0.15), (1, 0.65, 0.97))))
        if np.linalg.norm(taken - colour, axis=1).min() > 0.4:
            return colour


def backdrop(wall: np.ndarray, rng: Generator, size: int) -> np.ndarray:
    """(size, size, 3): a faintly mottled wall of that colour, fading into a floor of nearly the same."""
    lower = np.clip((np.linspace(0, 1, size) - rng.uniform(0.45, 0.75)) * 5, 0, 1)[:, None, None]
    return (wall + rng.uniform(-0.08, 0.04, 3) * lower) * (1.04 - 0.1 * swatch("clouds", rng, size, 0.5, 180))


def over(shot: np.ndarray, behind: np.ndarray, paint: np.ndarray | float = 1.0) -> np.ndarray:
    """(..., 4) from the studio, tinted by `paint`, in front of `behind`: (..., 3) uint8."""
    return (shot[..., :3] * paint + behind * (255 - shot[..., 3:]) + 0.5).clip(0, 255).astype(np.uint8)


def view_name(category: str, number: int, view: int) -> str:
    return f"{category}/{category}_{number:02d}_{view:02d}.png"


def write_objects(folder: Path, size: int, instances: int, views: int, seed: int) -> Path:
    def make(category: str, number: int, held_out: bool, solids: list[Solid], rng: Generator) -> dict[str, bytes]:
        split = "val" if held_out else "train"
        shots = portraits(solids, rng, views, size)
        images = [over(shot, backdrop(contrasting(solids, rng), rng, size)) for shot in shots]
        return {f"{split}/{view_name(category, number, i)}": encoded(image) for i, image in enumerate(images)}

    return write_set(folder, instances, seed, 4, views, size, make)


def painted(shot: np.ndarray, pattern: str, rng: Generator) -> bytes:
    """A grey object with a pattern in random colours. It lies flat in the picture, to show at any angle."""
    size = len(shot)
    hue, shift = rng.uniform((0, -0.2), (1, 0.2))
    light, dark = np.array(hsv(hue, rng.uniform(0.45, 0.8), 1)), np.array(hsv(hue + shift, 0.7, 0.2))
    share = rng.uniform(0.1, 0.6) if pattern == "plain" else swatch(pattern, rng, size, 1.5, 8)
    return encoded(over(shot, backdrop(pale(rng), rng, size), light + (dark - light) * share))


def write_cues(folder: Path, size: int, instances: int, views: int, seed: int) -> Path:
    def make(category: str, number: int, held_out: bool, solids: list[Solid], rng: Generator) -> dict[str, bytes]:
        grey, own = [replace(solid, material=GREY) for solid in solids], TEXTURES[category]
        shots = portraits(grey, rng, views, size)
        names = [view_name(category, number, view) for view in range(views)]
        sets = [("val" if held_out else "train", shots, own)]
        files = {}
        if held_out:
            cube = [box((0, 0, 0), (0.5, 0.5, 0.5), GREY, bevel=0.1)]  # the shape of no category
            sets += [("shape-only", shots, "plain"), ("texture-only", portraits(cube, rng, views, size), own)]
            others = [other for other in CATEGORIES if other != category]
            for other, shot in zip(others, portraits(grey, rng, len(others), size), strict=True):
                name = f"conflict/{category}/{category}{number}-{other}{number}.png"
                files[name] = painted(shot, TEXTURES[other], rng)
        for where, pictures, pattern in sets:
            files |= {f"{where}/{n}": painted(shot, pattern, rng) for n, shot in zip(names, pictures, strict=True)}
        return files

    return write_set(folder, instances, seed, 5, 2 * views, size, make)  # test images are about half


def motion(transformation: str, frames: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The object's (frames, 3, 3) turns and (frames, 3) shifts, as forward, left and up from the camera."""
    time = np.arange(frames) * rng.uniform(0.85, 1.15) / 16  # in turns, or trips there and back
    turns, shifts = np.array([np.eye(3)] * frames), rng.normal(0, 0.004, (frames, 3))  # a hand's tremor
    if transformation != "present":
        axis, sign = PICTURE_AXES[transformation[1]]
        if transformation[0] == "r":
            sign *= 1 if transformation.endswith("plus") else -1
            turns = np.array([turn(axis, sign * 360 * t) for t in time])
        else:
            shifts[:, axis] += rng.choice((-1, 1)) * np.sin(2 * np.pi * time) * (0.3 if axis else 0.75)
    return turns, shifts


def video(frames: np.ndarray) -> bytes:
    with tempfile.NamedTemporaryFile(suffix=".avi") as file:
        writer = cv2.VideoWriter(file.name, cv2.VideoWriter.fourcc(*"FFV1"), CLIP_FPS, frames.shape[1:3])
        for frame in frames:
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        writer.release()
        content = Path(file.name).read_bytes()
    if b"idx1" not in content:  # OpenCV reports no failure, but an AVI file ends with this index
        raise UserError(f"OpenCV could not write an FFV1 video. It needs FFmpeg, and space in {tempfile.gettempdir()}")
    return content


def check_clip_size(size: int) -> None:
    if size % 2:
        raise UserError(f"clips need an even size, not {size}: OpenCV would crop them")


def write_clips(folder: Path, size: int, instances: int, frames: int, seed: int) -> Path:
    check_clip_size(size)

    def make(category: str, number: int, held_out: bool, solids: list[Solid], rng: Generator) -> dict[str, bytes]:
        from house import studio

        count, centre = len(TRANSFORMATIONS), np.array([0, 0, reach(solids, np.eye(3))[:, 2].max() / 2])
        turns, shifts = map(np.array, zip(*(motion(name, frames, rng) for name in TRANSFORMATIONS), strict=True))
        # The camera and its light make the opposite movement.
        rotation = (rng.permutation(viewpoints(rng, count))[:, None] @ turns.swapaxes(2, 3)).reshape(-1, 3, 3)
        position = centre - (rotation * (shifts + (0.7 / SPREAD, 0, 0)).reshape(-1, 1, 3)).sum(-1)
        shots = studio.render(solids, position, rotation, SPREAD, key_lights(rng, count).repeat(frames, 0), size)
        stem, group = f"{category}_{number:02d}_pivothead", TOYBOX_GROUPS.get(category, "households")
        return {
            f"{group}/{stem}/{stem}_{name}.avi": video(over(clip, backdrop(pale(rng), rng, size)))
            for name, clip in zip(TRANSFORMATIONS, np.split(shots, count), strict=True)
        }

    return write_set(folder, instances, seed, 6, len(TRANSFORMATIONS) * frames, size, make)
