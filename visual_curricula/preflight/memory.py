"""Whether a step fits in a CPU's memory. A GPU says when it is full, but the system kills a run without a word."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import torch

from visual_curricula.machine import hardware
from visual_curricula.machine.hardware import CPU
from visual_curricula.machine.messages import UserError, size_text
from visual_curricula.runfolder.settings import Config
from visual_curricula.views.batch import random_batch

BuildLearner = Callable[[Config], torch.nn.Module]


def kept_for_backward(cfg: Config, build: BuildLearner, precision: str, setting: Any) -> int:
    """The bytes that a step holds for its backward pass, worked out from passes of two and of four samples."""
    cfg = replace(cfg, bn_groups=cfg.bn_groups and 1, steps_per_epoch=1)
    learner = build(cfg)

    def kept(samples: int) -> int:
        sizes: list[int] = []
        seen: WeakSet[torch.UntypedStorage] = WeakSet()

        def count(tensor: torch.Tensor) -> None:  # it returns nothing, so the tensor is freed and measuring is cheap
            if (storage := tensor.untyped_storage()) not in seen:
                seen.add(storage)
                sizes.append(storage.nbytes())

        with (
            torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing),
            hardware.autocast(CPU, precision),
        ):
            learner(random_batch(replace(cfg, batch_size=samples), CPU, setting))
        return sum(sizes)

    two, four = kept(2), kept(4)
    return two + (four - two) * (cfg.batch_size - 2) // 2


def require_memory(cfg: Config, build: BuildLearner, precision: str, setting: Any) -> None:
    needed = kept_for_backward(cfg, build, precision, setting)
    if needed > hardware.memory():
        smaller = "--preset demo, or a lower --batch-size" if cfg.preset == "paper" else "or a lower --batch-size"
        raise UserError(
            f"on a CPU, {cfg.arch} at {cfg.image_size} px needs about {size_text(needed)} of memory for a batch of "
            f"{cfg.batch_size}, and this job may use {size_text(hardware.memory())}. Use a GPU, {smaller}"
        )
