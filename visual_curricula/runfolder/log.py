"""What the log records: how learning goes, and what the model was really given."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from visual_curricula.machine import processes
from data import Batch
from visual_curricula.readers.frames import Frames
from presets import Config


def spread(embeddings: Tensor) -> Tensor:
    """The standard deviation of unit embeddings over the batch: 1 when they fill the sphere, 0 when collapsed."""
    return processes.gather(F.normalize(embeddings.float())).var(0).sum().sqrt()


def sharpness(views: Tensor, cfg: Config) -> Tensor:
    """The mean absolute difference of neighbouring pixels in (n, 3, size, size) views, in grey levels."""
    green = views[:, 1].contiguous()  # one channel tells as much as three
    return (green.diff(dim=1).abs_().mean() + green.diff(dim=2).abs_().mean()) * (255 * cfg.augment.std[1] / 2)


class Tally:
    """Sums over the epoch so far: what the learner measured, and what it was given. They stay on the device."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {"steps": 0, "seconds": 0.0, "waited": 0.0, "spacing": 0, "sums": {}, "counts": {}}
        self.steps, self.seconds, self.waited = state["steps"], state["seconds"], state["waited"]
        self.spacing = state["spacing"]  # in ticks: the largest that every frame drawn is a multiple of
        self.sums: dict[str, Any] = dict(state["sums"])
        self.counts = {name: Counter(counts) for name, counts in state["counts"].items()}

    def add(self, measures: dict[str, Any], batch: Batch, frames: Frames, seconds: float, waited: float) -> None:
        setting, ticks = batch.drawn.setting, batch.drawn.ticks
        if frames.edges is not None:
            measures["edge_ratio"] = float(frames.edges[ticks // 2].mean())
        for name, value in measures.items():
            self.sums[name] = self.sums.get(name, 0.0) + (value.double() if isinstance(value, Tensor) else value)
        lightings = np.bincount(batch.drawn.lighting.ravel(), minlength=len(setting.lightings)).tolist()
        for name, counts in (
            ("speeds", {f"{setting.speed:g}": ticks.size}),
            ("lightings", dict(zip(setting.lightings, lightings, strict=True))),
            ("subsets", {setting.subset: ticks.size}),
        ):
            self.counts.setdefault(name, Counter()).update(counts)
        from_start = ticks - 2 * np.searchsorted(frames.recording, frames.recording[ticks // 2])
        self.spacing = math.gcd(self.spacing, int(np.gcd.reduce(from_start, axis=None)))
        self.steps += 1
        self.seconds += seconds
        self.waited += waited

    def state(self) -> dict[str, Any]:
        """Plain values, averaged over the processes. This waits for the device."""
        sums = torch.tensor([float(value) for value in self.sums.values()], dtype=torch.float64)
        return {
            **vars(self),
            "sums": dict(zip(self.sums, (processes.total(sums) / processes.world()).tolist(), strict=True)),
            "counts": {name: dict(counts) for name, counts in self.counts.items()},
        }

    def means(self) -> dict[str, float]:
        return {name: value / self.steps for name, value in self.state()["sums"].items()}

    def line(self, batch_size: int) -> dict[str, Any]:
        shares = {
            name: {key: round(count / counts.total(), 4) for key, count in sorted(counts.items())}
            for name, counts in self.counts.items()
        }
        return {
            **{name: float(f"{value:.7g}") for name, value in self.means().items()},
            "pairs_per_s": round(self.steps * batch_size / self.seconds, 3),
            "waiting": round(self.waited / self.seconds, 3),
            "spacing": self.spacing / 2,
            **shares,
        }
