"""Traces of what the training code does, by which a run folder notices an edit. identity.py compares them.

They are measured in float32 on the CPU, on made-up pictures and with seed 0, so that every seed of a condition
and every machine gives the same numbers.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_curricula.machine.hardware import CPU
from visual_curricula.nets.encoders import initial_encoder
from visual_curricula.nets.transformer import SIZES
from visual_curricula.readers.folders import DEFAULT_LIGHTING
from visual_curricula.readers.frames import Frames
from visual_curricula.runfolder.identity import Trace, trace_numbers
from visual_curricula.runfolder.settings import Config, OwnSettings
from visual_curricula.views.factors import pixel_factors

BATCH, FRAMES, CLASSES = 8, 32, 10


@dataclass(frozen=True)
class MadeUp:
    """Stands in for a store of frames. Each picture is coloured blocks, and depends on its row alone."""

    size: int
    version: int = 0  # tells one lighting from another

    def read(self, row: int) -> np.ndarray:
        blocks = np.random.RandomState([self.version, row]).randint(256, size=(8, 8, 3), dtype=np.uint8)
        stretch = np.arange(self.size) * 8 // self.size
        return blocks.take(stretch, 0).take(stretch, 1)


class WatchedSettings(OwnSettings):
    """Notes which settings are read."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def unread_by(function: Callable[[Config], Any], cfg: Config) -> set[str]:
    """The names of the learner's own settings that `function(cfg)` does not read."""
    own = WatchedSettings(cfg.own)
    function(replace(cfg, own=own))
    return own.keys() - own.read


def smallest_size(cfg: Config) -> int:
    """Of an image: a transformer needs three patches a side."""
    return max(3 * SIZES[cfg.arch].patch, 32) if cfg.arch in SIZES else 32


def length(tensors: Iterable[Tensor]) -> float:
    return sum(float(torch.linalg.vector_norm(tensor, dtype=torch.float64)) ** 2 for tensor in tensors) ** 0.5


def trace_encoder(cfg: Config) -> Trace:
    """The features that the untrained encoder gives two pictures."""
    size = smallest_size(cfg)
    return _trace_features(initial_encoder(replace(cfg, seed=0, image_size=size))[0], size)


@torch.no_grad()
def _trace_features(encoder: torch.nn.Module, size: int) -> Trace:
    pictures = torch.from_numpy(np.stack([MadeUp(size).read(row) for row in range(2)])).permute(0, 3, 1, 2) / 128 - 1
    if hasattr(encoder, "frames"):  # a transformer takes clips
        pictures = torch.stack([pictures] * encoder.frames, 1)  # type: ignore[operator, arg-type]
    features = encoder.eval()(pictures)
    encoder.train()
    return {"encoder": trace_numbers([length([features]), length([features[0] - features[1]]), features.abs().max()])}


def first_rows(weights: list[Tensor]) -> Tensor:
    """A part of each tensor, end to end. It shows an edit as well as the whole would, and is quicker to copy."""
    return torch.cat([torch.zeros(1), *(torch.atleast_1d(weight)[:16].flatten() for weight in weights)])


@contextmanager
def fixed_global_randomness() -> Iterator[None]:
    """Edited code may draw from numpy's or Python's global generators. Building the encoder seeds torch's."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(0)
    random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def in_training_only(setting: Any) -> Any:
    """Without the factors that pick frames or change pixels. The rest act in the loop or the learner."""
    of_data = ["speed", "lightings", "subset", *(factor.name for factor in pixel_factors(setting))]
    return replace(setting, **{name: getattr(type(setting), name) for name in of_data})


def evenly(items: list[Any], most: int) -> list[Any]:
    """The first, the last and some between."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, most).astype(int))]


def trace_other_factors(trace_under: Callable, curriculum: list[Any]) -> Trace:
    """The updates under some of the curriculum's values of the factors that act in training itself, if it has any."""
    neutral = type(curriculum[0])()
    settings = [each for each in dict.fromkeys(map(in_training_only, curriculum)) if each != neutral]
    if not settings:
        return {}
    traces = [trace_under(setting)[0] for setting in evenly(settings, 2)]
    return {"factors": [number for trace in traces for number in trace["losses"] + trace["updates"]]}


@fixed_global_randomness()
def trace_learner(
    cfg: Config, prepare: Callable, train: Callable, make_loader: Callable, setting: Any
) -> tuple[Trace, set[str]]:
    """Four tiny steps through pretrain.py's `prepare` and `train`, from the start, the middle and the end of a run.

    All have the one `setting`, so that the modes of a curriculum agree. Also returns the names of the
    learner's own settings that nothing read.
    """
    own = WatchedSettings(cfg.own)
    cfg = replace(cfg, own=own, classes=tuple(map(str, range(CLASSES))))
    size = smallest_size(cfg)
    cfg = replace(cfg, seed=0, image_size=size, frame_size=size, batch_size=BATCH, bn_groups=cfg.bn_groups and 2)
    cfg = replace(cfg, steps_per_epoch=cfg.steps_per_epoch or 100, folds=1, samples=0, match_edges=False)
    cfg = replace(cfg, lag=cfg.lag and (1 / cfg.fps, 3 / cfg.fps))
    films = CLASSES if cfg.needs_labels else 2  # each is a class
    recording = np.arange(films).repeat(FRAMES + (cfg.clip_frames or 0))
    count = len(recording)
    turns = np.radians(np.arange(count)) * 1.1  # half of each frame's angle
    poses = np.zeros((count, 7))
    poses[:, 0], poses[:, 5], poses[:, 6] = 0.07 * np.arange(count), np.sin(turns), np.cos(turns)
    pixels: dict[str, Any] = {DEFAULT_LIGHTING: MadeUp(size)}
    frames = Frames([""] * films, recording.astype(np.int32), cfg.fps, pixels, poses=poses, labels=np.arange(films))

    learner, optimizer = prepare(cfg, CPU)
    trace = _trace_features(learner.encoder, size)
    for module in learner.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # so small a batch would magnify rounding errors in a deep net
            module.eps += 0.3
    trained, following = (
        [weight.detach() for weight in learner.parameters() if weight.requires_grad == learns]
        for learns in (True, False)
    )
    start, losses, updates = [weight.clone() for weight in trained], [], []
    steps = [0, min(1, cfg.steps - 1), cfg.steps // 2, cfg.steps - 1]
    batches = make_loader(cfg, frames, held=setting).batches(steps)
    before = [first_rows(weights) for weights in (trained, following)]
    for done, (_, measures) in enumerate(train(cfg, learner, optimizer, batches, "float32"), 1):
        losses.append(measures["loss"].detach())
        updates += [
            length([first_rows(weights) - old]) for weights, old in zip((trained, following), before, strict=True)
        ]
        gradients = [weight.grad for weight in learner.parameters() if weight.grad is not None]
        updates.append(length([first_rows(gradients)]))  # the length of Adam's update hardly depends on them
        # An exact change takes the place of the update, so that rounding errors cannot grow from step to step.
        for weight, initial in zip(trained, start, strict=True):
            torch.mul(initial, 1 - done / 16, out=weight)
        before = [first_rows(weights) for weights in (trained, following)]
    groups = optimizer.param_groups  # weight decay is too slow to show in four updates
    trace["optimiser"] = trace_numbers(
        x for group in groups for x in (len(group["params"]), group.get("weight_decay", 0))
    )
    return trace | {"losses": trace_numbers(losses), "updates": trace_numbers(updates)}, own.keys() - own.read


@fixed_global_randomness()
def trace_views(cfg: Config, frames: Frames, make_loader: Callable) -> Trace:
    """Which frames and labels some steps draw, and what the curriculum and the augmentation make of them.

    The steps are spread over the run, and over its distinct settings, since a short window would lie between the first.
    """
    cfg = replace(cfg, seed=0)
    stores = {name: MadeUp(cfg.frame_size, version) for version, name in enumerate(frames.pixels, 1)}
    frames = replace(frames, pixels=stores, between=MadeUp(cfg.frame_size))  # type: ignore[arg-type]
    if cfg.complexity_by == "random":  # as drawn, it depends on the run's seed
        frames = replace(frames, complexity=np.random.RandomState(0).permutation(len(frames)))
    numbers: list[float] = []
    loader = make_loader(cfg, frames, rows=slice(4))
    first_steps = np.sort(np.unique(loader.sampler.setting_of, return_index=True)[1]).tolist()
    steps = {*np.linspace(0, cfg.steps - 1, 4).astype(int).tolist(), *evenly(first_steps, 6)}
    for batch in loader.batches(sorted(steps)):
        if batch.labels is not None:  # weighted by place, so that other labels in the same batch give another number
            numbers.append(float(batch.labels[:16] @ torch.arange(1, 17)[: len(batch.labels)]))
        views = batch.views
        numbers += [batch.drawn.ticks.mean(), length([views + 1]), length([views[..., ::2, :] - views.mean()])]
    return {"views": trace_numbers(numbers)}
