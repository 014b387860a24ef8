"""The labelled sets: objects, shape and texture cues, and clips. An instance is one job."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from house.backdrops import backdrop, views_of_the_house
from house.categories import CATEGORIES, instance
from house.patterns import MOTIFS, TEXELS, patterns
from house.solids import Material, Solid, box, hsv, reach, turn
from house.store import MAIN_PART, Files, Job, fill, image_bytes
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


@dataclass(frozen=True)
class Subject:
    """One instance, about to be photographed."""

    category: str
    number: int  # from 1
    held_out: bool
    solids: list[Solid]
    rng: Generator
    scenery: np.ndarray  # views of the house, to cut backdrops from

    def view_name(self, view: int) -> str:
        return f"{self.category}/{self.category}_{self.number:02d}_{view:02d}.png"

    def before_a_backdrop(self, shots: np.ndarray, paint: np.ndarray | float = 1.0) -> np.ndarray:
        """(..., size, size, 4) from the studio, tinted by `paint`, all before one backdrop: (..., 3) uint8."""
        behind = backdrop(self.scenery, self.rng, shots.shape[-2])
        return (shots[..., :3] * paint + behind * (255 - shots[..., 3:]) + 0.5).clip(0, 255).astype(np.uint8)


MakeFiles = Callable[[Subject], dict[str, bytes]]


def write_set(folder: Path, instances: int, seed: int, stream: int, frames: int, size: int, make: MakeFiles) -> Path:
    """Call `make` for each instance, which has so many `frames` in all."""
    trained, count = training_count(instances), len(CATEGORIES) * instances

    def prepare(missing: list[str]) -> Job:
        scenery = views_of_the_house(count, size, seed)

        def job(number: int) -> Files:
            kind, nth = divmod(number, instances)
            held_out = nth >= trained
            index = nth - trained if held_out else nth
            solids = instance(CATEGORIES[kind], index, seed, held_out)
            rng = np.random.default_rng([seed, stream, kind, held_out, index])
            files = make(Subject(CATEGORIES[kind], nth + 1, held_out, solids, rng, scenery))
            return {(MAIN_PART, name): content for name, content in files.items()}

        return job

    return fill(folder, {MAIN_PART: image_bytes(size)}, [frames] * count, prepare)


def viewpoints(rng: Generator, count: int) -> np.ndarray:
    """(count, 3, 3) camera rotations round the full circle, from level to well above, and tilted."""
    yaws = (np.arange(count) + rng.random(count)) * 360 / count + rng.uniform(0, 360)
    pitches, rolls = rng.uniform((0, -25), (45, 25), (count, 2)).T
    return np.array([turn(2, y) @ turn(1, p) @ turn(0, r) for y, p, r in zip(yaws, pitches, rolls, strict=True)])


def key_lights(rng: Generator, count: int) -> np.ndarray:
    return rng.uniform((-1, -0.9, 0.4), (-0.6, 0.9, 1), (count, 3))


def portraits(solids: Sequence[Solid], rng: Generator, count: int, size: int) -> np.ndarray:
    """(count, size, size, 4) views, off centre. The object spans 70% to 140% of the frame, and is often cut off."""
    from house import studio

    rotation = viewpoints(rng, count)
    directions = rotation.transpose(0, 2, 1).reshape(-1, 3)
    high, low = (sign * reach(solids, sign * directions).max(0).reshape(count, 3) for sign in (1, -1))
    half = (high - low)[:, 1:].max(1) / 2
    fill_share = rng.uniform(0.7, 1.4, count)
    frame = half / fill_share  # half the frame's width, at the object
    slack = frame[:, None] * rng.uniform(-0.25, 0.25, (count, 2))
    position = (high + low) / 2 + np.column_stack([-frame / SPREAD - (high - low)[:, 0] / 6, slack])
    position = (rotation * position[:, None]).sum(-1)
    return studio.render(solids, position, rotation, SPREAD, key_lights(rng, count), size)


def swatch(pattern: str, rng: Generator, size: int) -> np.ndarray:
    """(size, size, 1) of a pattern, about 1.5 tiles across, shifted at random and turned by up to 8 degrees."""
    angle, scale = rng.uniform(-8, 8), rng.uniform(0.88, 1.12) * 1.5 * TEXELS / (3 * size)
    matrix = np.column_stack([turn(2, angle)[:2, :2] * scale, rng.uniform(0, TEXELS, 2)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    large = cv2.warpAffine(patterns()[pattern], matrix, (3 * size,) * 2, flags=flags, borderMode=cv2.BORDER_WRAP)
    return cv2.resize(large, (size, size), interpolation=cv2.INTER_AREA)[..., None]


def write_objects(folder: Path, size: int, instances: int, views: int, seed: int) -> Path:
    def make(subject: Subject) -> dict[str, bytes]:
        split, shots = "val" if subject.held_out else "train", portraits(subject.solids, subject.rng, views, size)
        return {
            f"{split}/{subject.view_name(view)}": encoded(subject.before_a_backdrop(shot))
            for view, shot in enumerate(shots)
        }

    return write_set(folder, instances, seed, 4, views, size, make)


def painted(subject: Subject, shot: np.ndarray, pattern: str) -> bytes:
    """A grey object with a pattern in a random colour. It lies flat in the picture, to show at any angle.

    The pattern is about as easy for an untrained encoder to read as the shape, so that shape bias can move both ways.
    """
    rng = subject.rng
    colour, depth = np.array(hsv(*rng.uniform((0, 0, 0.85), (1, 0.5, 1)))), rng.uniform(0.4, 0.8)
    ink = 0.5 if pattern == "plain" else swatch(pattern, rng, len(shot))
    return encoded(subject.before_a_backdrop(shot, colour * (1.15 - depth * ink)))


def write_cues(folder: Path, size: int, instances: int, views: int, seed: int) -> Path:
    def make(subject: Subject) -> dict[str, bytes]:
        category, number, rng = subject.category, subject.number, subject.rng
        grey, own = [replace(solid, material=GREY) for solid in subject.solids], TEXTURES[category]
        shots = portraits(grey, rng, views, size)
        sets = [("val" if subject.held_out else "train", shots, own)]
        files = {}
        if subject.held_out:
            cube = [box((0, 0, 0), (0.5, 0.5, 0.5), GREY, bevel=0.1)]  # the shape of no category
            sets += [("shape-only", shots, "plain"), ("texture-only", portraits(cube, rng, views, size), own)]
            others = [other for other in CATEGORIES if other != category]
            for other, shot in zip(others, portraits(grey, rng, len(others), size), strict=True):
                name = f"conflict/{category}/{category}{number}-{other}{number}.png"
                files[name] = painted(subject, shot, TEXTURES[other])
        for where, pictures, pattern in sets:
            for view, shot in enumerate(pictures):
                files[f"{where}/{subject.view_name(view)}"] = painted(subject, shot, pattern)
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

    def make(subject: Subject) -> dict[str, bytes]:
        from house import studio

        category, solids, rng = subject.category, subject.solids, subject.rng
        count, centre = len(TRANSFORMATIONS), np.array([0, 0, reach(solids, np.eye(3))[:, 2].max() / 2])
        turns, shifts = map(np.array, zip(*(motion(name, frames, rng) for name in TRANSFORMATIONS), strict=True))
        # The camera and its light make the opposite movement.
        rotation = (rng.permutation(viewpoints(rng, count))[:, None] @ turns.swapaxes(2, 3)).reshape(-1, 3, 3)
        position = centre - (rotation * (shifts + (0.7 / SPREAD, 0, 0)).reshape(-1, 1, 3)).sum(-1)
        shots = studio.render(solids, position, rotation, SPREAD, key_lights(rng, count).repeat(frames, 0), size)
        stem, group = f"{category}_{subject.number:02d}_pivothead", TOYBOX_GROUPS.get(category, "households")
        return {
            f"{group}/{stem}/{stem}_{name}.avi": video(subject.before_a_backdrop(clip))
            for name, clip in zip(TRANSFORMATIONS, np.split(shots, count), strict=True)
        }

    return write_set(folder, instances, seed, 6, len(TRANSFORMATIONS) * frames, size, make)
