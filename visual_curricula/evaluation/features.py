"""Labelled examples -> frozen features. Each batch is decoded and augmented once, for all the encoders."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from curricula import Setting
from visual_curricula.evaluation.overlap import cifar_images
from visual_curricula.machine import hardware, processes
from visual_curricula.machine.disk import replacing, require_space
from visual_curricula.machine.messages import Progress, say
from visual_curricula.machine.threads import in_order
from visual_curricula.nets.transformer import VideoEncoder
from visual_curricula.readers.cache import Decoding, cached, choose_encoding, expected_counts
from visual_curricula.readers.examples import ClipRule, Examples, LabelledSet
from visual_curricula.readers.folders import Listing
from visual_curricula.readers.images import Framing, enough_memory_for, read_image, resize, with_margin
from visual_curricula.readers.videos import Video
from visual_curricula.runfolder.settings import Augment, Config
from visual_curricula.seeds import random_stream
from visual_curricula.views import augment
from visual_curricula.views.factors import change_picture

LARGEST_PICTURE = 3 * 4096**2  # bytes
LEAST_CROP = 0.08  # the probes' augmentation is ImageNet's usual one: a resized crop and a flip


@dataclass(frozen=True)
class Split:
    labels: np.ndarray  # (n,)
    read: Callable[[int], list[np.ndarray]]  # an example's pictures: one image, or a clip's frames
    framing: Framing  # of its plain view
    blur: int = 0

    def __len__(self) -> int:
        return len(self.labels)


def read_clip(path: Path, rule: ClipRule, clip_frames: int | None) -> list[np.ndarray]:
    """The video's one clip, padded with its last frame. With no `clip_frames` it is two frames."""
    count, fps = (clip_frames, rule.fps[0]) if clip_frames else (2, rule.fps[1])
    video = Video(path)
    length, span = video.length(), round((count - 1) * video.rate / fps)
    while True:
        start = int(rule.start * length)
        if start + span >= length:
            start = 0 if rule.overrun_to_zero else max(length - 1 - span, 0)
        clip = list(islice(video.at_rate(fps, start / video.rate), count))
        if len(clip) == count or video.decoded >= length:
            return clip + clip[-1:] * (count - len(clip))
        if note := video.shortfall():
            say(f"note: {note}")
        length, video = video.decoded, Video(path)  # the header promised too much: go by the true length


def read_for_views(path: str, short_side: int) -> np.ndarray:
    """A picture far larger than any crop needs is shrunk at once, so that a batch of them fits in memory."""
    picture = read_image(path, 2 * short_side)
    if picture.size > LARGEST_PICTURE:
        with enough_memory_for(path):
            side = min(4 * short_side, *picture.shape[:2])
            return Framing(side, side, square=False)(picture)
    return picture


def open_split(task: LabelledSet, examples: Examples, cfg: Config) -> Split:
    index = {label: i for i, label in enumerate(task.classes)}
    labels = np.array([index[label] for _, label in examples])
    files, size = [file for file, _ in examples], cfg.image_size
    framing = Framing(size, size if task.whole or task.clip else with_margin(size))
    if rule := task.clip:
        return Split(labels, lambda i: read_clip(task.root / files[i], rule, cfg.clip_frames), framing)
    if task.stride:  # frames of videos, which only a cache can serve in any order
        side = max(framing.short_side, 64)
        everything = Listing(task.root, [file for file, _ in task.train + task.test], videos=True)
        encoding = choose_encoding(2 * int(expected_counts(everything, None, task.stride).sum()), side)
        decoding = Decoding(Framing(side, side, square=False), encoding, stride=task.stride)
        cache = cached(replace(everything, names=files), decoding)
        return Split(labels[cache.files], lambda i: [cache.read(i)], framing)
    if task.layout == "CIFAR-10":
        images = cifar_images(task.root, files)
        return Split(labels, lambda i: [images[i]], framing)
    return Split(labels, lambda i: [read_for_views(f"{task.root}/{files[i]}", framing.short_side)], framing)


def views_of(split: Split, rows: np.ndarray, versions: list[int]) -> np.ndarray:
    """(versions, rows, frames, size, size, 3) uint8. Version 0 is the plain view; each other is augmented.

    A view depends on its example and version alone, so cached views are the first epochs' fresh ones.
    """
    examples, size = [split.read(row) for row in rows.tolist()], split.framing.size
    out = np.empty((len(versions), len(rows), len(examples[0]), size, size, 3), np.uint8)
    shapes = np.array([pictures[0].shape[:2] for pictures in examples])
    for views, version in zip(out, versions, strict=True):
        if version == 0:
            for view, pictures in zip(views, examples, strict=True):
                view[:] = [change_picture(split.framing(picture), Setting(blur=split.blur)) for picture in pictures]
            continue
        uniform = np.array([random_stream(0, "probe view", version, row).random(23) for row in rows.tolist()])
        boxes = augment.crop_boxes(uniform[:, :22], shapes, LEAST_CROP).tolist()
        for view, (picture,), (top, left, height, width), coin in zip(
            views, examples, boxes, uniform[:, 22], strict=True
        ):
            crop = resize(picture[top : top + height, left : left + width], size, size)
            view[0] = cv2.flip(crop, 1) if coin < 0.5 else crop
    return out


@dataclass(frozen=True)
class Encoders:
    """Frozen encoders that take the same views."""

    modules: list[nn.Module]
    widths: list[int]
    recipes: list[Augment]  # for the mean and deviation that each was trained with
    device: torch.device
    precision: str
    workers: int
    norms: list[dict[str, Tensor]] = field(default_factory=list)  # each encoder's batch-norm statistics

    @torch.no_grad()
    def __call__(self, views: np.ndarray) -> list[Tensor]:
        """(n, frames, size, size, 3) uint8 -> (n, width) for each encoder."""
        pixels = hardware.to_device(views, self.device)
        if not any(isinstance(module, VideoEncoder) for module in self.modules):
            pixels = pixels[:, -1:]
        inputs, features = {}, []
        for module, recipe in zip(self.modules, self.recipes, strict=True):
            if (key := (recipe.mean, recipe.std)) not in inputs:
                inputs[key] = augment.normalise(pixels.flatten(0, 1), recipe).unflatten(0, pixels.shape[:2])
            # A transformer takes an image as a still clip. An image encoder takes a clip's last frame.
            is_video = isinstance(module, VideoEncoder)
            x = inputs[key].expand(-1, module.frames, -1, -1, -1) if is_video else inputs[key][:, -1]
            with hardware.autocast(self.device, self.precision):
                features.append(module(x).float())
        return features

    def stream(self, split: Split, batches: Iterable[tuple[np.ndarray, list[int]]]) -> Iterator[list[list[Tensor]]]:
        """For each (rows, versions): the features by version and encoder. Workers make the views ahead."""
        for views in in_order(lambda batch: views_of(split, *batch), batches, self.workers):
            yield [self(each) for each in views]


def refit_norms(encoders: Encoders, split: Split, most: int = 2048, batch: int = 64) -> None:
    """Give each batch norm the statistics of a fixed sample's plain views. Every process takes the same sample."""
    layers = [layer for module in encoders.modules for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    if not layers:
        return
    for layer in layers:
        layer.train().reset_running_stats()
        layer.momentum = None  # which averages the batches evenly
    rows = random_stream(0, "refit norms").permutation(len(split))[:most]
    for _ in encoders.stream(split, ((part, [0]) for part in np.array_split(rows, -(-len(rows) // batch)))):
        pass


def chunk_size(split: Split, encoders: Encoders) -> int:
    frames = max(getattr(module, "frames", 1) for module in encoders.modules)
    pixels = 256 * 224**2 if encoders.device.type == "cuda" else 16 * 224**2
    return min(max(pixels // (frames * split.framing.size**2), 1), 256)


def _write_zeros(path: Path, size: int, block: int = 2**24) -> None:
    """They are really written: a memory map of a sparse file ends in a bus error when the disk fills."""
    require_space(path.parent, size, "keeping the features")
    with replacing(path, private=True) as file:
        file.writelines(bytes(min(block, size - start)) for start in range(0, size, block))


def encode(encoders: Encoders, split: Split, versions: list[int], folder: Path, label: str) -> list[np.ndarray]:
    """(versions, n, width) features for each encoder, in files that a killed run goes on with.

    They are memory maps, so the system keeps in memory what fits. Processes share out whole chunks: no
    example is padded in or counted twice.
    """
    size = chunk_size(split, encoders)
    chunks = [np.arange(start, min(start + size, len(split))) for start in range(0, len(split), size)]
    shapes = {f"{label}-{i}": (len(versions), len(split), width) for i, width in enumerate(encoders.widths)}
    shapes[f"{label}-done-{size}"] = (len(chunks), 1, 1)
    for name, shape in shapes.items() if processes.rank() == 0 else ():
        if not (folder / name).exists():
            _write_zeros(folder / name, 4 * int(np.prod(shape)))
    processes.barrier()
    *stores, done = (np.memmap(folder / name, np.float32, "r+", shape=shape) for name, shape in shapes.items())
    todo = np.flatnonzero(done.ravel() == 0)[processes.rank() :: processes.world()].tolist()
    processes.barrier()

    progress = Progress(f"encoding the {label} set", len(todo), every=5.0 if processes.rank() == 0 else np.inf)
    marked, flushed = 0, time.monotonic()
    for count, features in enumerate(encoders.stream(split, ((chunks[i], versions) for i in todo)), 1):
        processes.exit_if_orphaned()
        for version, by_encoder in enumerate(features):
            for store, values in zip(stores, by_encoder, strict=True):
                store[version, chunks[todo[count - 1]]] = values.cpu().numpy()
        if time.monotonic() - flushed > 10:  # a chunk counts as done only once it is on the disk
            for store in stores:
                store.flush()
            done[todo[marked:count]] = 1
            marked, flushed = count, time.monotonic()
        progress.advance()
    processes.barrier()
    return [np.asarray(store) for store in stores]
