"""What a step draws, and the batch that a learner is given. data.py makes both."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visual_curricula.runfolder.settings import Config
from visual_curricula.seeds import random_stream


@dataclass(frozen=True)
class Drawn:
    """What a step takes, for all processes together."""

    setting: Any  # a Setting of curricula.py
    ticks: np.ndarray  # (views, batch), as Frames names its frames
    lighting: np.ndarray  # (views, batch) indices into setting.lightings
    sample_settings: list[Any]  # each sample's, for its pixels. They differ from `setting` in the mode mixed only


@dataclass(frozen=True)
class Batch:
    """`views` holds this process's share of the samples. The other tensors describe the whole batch."""

    step: int
    views: Tensor  # (views, n, 3, size, size), normalised: one view, two, or a clip's frames
    poses: Tensor  # (batch, 7) float64, of the first view; NaN where unknown
    recordings: Tensor  # (batch,)
    drawn: Drawn  # for the log; a learner knows no curriculum
    seed: int
    labels: Tensor | None = None  # (batch,) indices into cfg.classes, for a recipe that `needs_labels`

    def rng(self, purpose: str) -> np.random.Generator:
        """The same in every process. Draw for the whole batch, and take `processes.own_rows` of it."""
        return random_stream(self.seed, purpose, self.step)


def random_batch(cfg: Config, device: torch.device, setting: Any) -> Batch:
    """Noise in the shape and memory layout of the loader's batches, for measuring time and memory."""
    n, side = cfg.batch_size, cfg.image_size
    views = torch.randn(cfg.views, n, side, side, 3, device=device).permute(0, 1, 4, 2, 3)
    poses = torch.rand(n, 7, dtype=torch.float64, device=device)
    zeros = torch.zeros(n, dtype=torch.int32, device=device)
    drawn = Drawn(setting, np.zeros((cfg.views, n), int), np.zeros((cfg.views, n), int), [setting] * n)
    return Batch(0, views, poses, zeros, drawn, 0, zeros.long())
