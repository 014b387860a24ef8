"""The training loop, which serves every learner and every curriculum."""

import argparse
import math
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import checkpoints
import hardware
import learners
import parallel
import runs
from curricula import kept_epochs
from data import Batch, Loader, Sampler, third
from encoders import average_running_statistics
from frames import Frames
from messages import Stopped, UserError, duration, say
from presets import Config, from_plain
from transformer import Block
from workers import default_workers


def learning_rate(cfg: Config, step: int) -> float:
    """A pure function of the step, so that a resume cannot start it over. The cosine is MoCo's, by epoch."""
    epoch = step * cfg.epochs // cfg.steps
    cosine = 0.5 * (1 + math.cos(math.pi * epoch / cfg.epochs)) if cfg.cos else 1.0
    return cfg.lr * cosine * cfg.stage_lr[third(cfg, step)]


def make_optimizer(cfg: Config, learner: nn.Module) -> torch.optim.Optimizer:
    weights = [weight for weight in learner.parameters() if weight.requires_grad]
    if cfg.optimizer == "adam":
        return torch.optim.Adam(weights, cfg.lr, weight_decay=cfg.wd, fused=True)
    if cfg.optimizer == "adamw":
        return torch.optim.AdamW(weights, cfg.lr, betas=(0.9, 0.95), weight_decay=cfg.wd, fused=True)
    nesterov = cfg.nesterov and cfg.momentum > 0
    return torch.optim.SGD(weights, cfg.lr, cfg.momentum, weight_decay=cfg.wd, nesterov=nesterov, fused=True)


class Trainer:
    """A learner with its optimiser. Nothing in a step waits for the GPU."""

    def __init__(self, cfg: Config, device: torch.device, precision: str | None, compiled: bool | None) -> None:
        self.cfg, self.device, self.precision = cfg, device, precision or hardware.pick_precision(device)
        self.learner: Any = learners.build(cfg).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if compiled is None:  # compiling takes a minute or two
            compiled = device.type == "cuda" and cfg.preset == "paper" and cfg.steps >= 2000
        if compiled:
            blocks = [module for module in self.learner.modules() if isinstance(module, Block)]
            for module in blocks or [child for name, child in self.learner.named_children() if "encoder" in name]:
                module.compile()
        self.optimizer = make_optimizer(cfg, self.learner)
        self.statistics = [
            buffer
            for module in self.learner.modules()
            if isinstance(module, nn.BatchNorm2d) and module.weight.requires_grad
            for buffer in (module.running_mean, module.running_var)
            if buffer is not None
        ]
        self.model = self.learner
        if parallel.world() > 1:
            self.model = nn.parallel.DistributedDataParallel(
                self.learner, broadcast_buffers=False, gradient_as_bucket_view=True
            )

    def step(self, batch: Batch) -> dict[str, Tensor]:
        cfg, step = self.cfg, batch.step
        if cfg.stage_reset and step and third(cfg, step) != third(cfg, step - 1):
            self.optimizer.state.clear()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(cfg, step)
        with hardware.autocast(self.device, self.precision):
            loss, embeddings, measures = self.model(batch)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        average_running_statistics(self.statistics)
        return {"loss": loss.detach(), "feature_std": spread(embeddings.detach()), **measures}


def spread(embeddings: Tensor) -> Tensor:
    """The standard deviation of unit embeddings over the batch: 1 when they fill the sphere, 0 when collapsed."""
    return parallel.gather(F.normalize(embeddings.float())).var(0).sum().sqrt()


def sharpness(views: Tensor, cfg: Config) -> Tensor:
    """The mean absolute difference of neighbouring pixels in (n, 3, size, size) views, in grey levels."""
    green = views[:, 1].contiguous()  # one channel tells as much as three
    return (green.diff(dim=1).abs_().mean() + green.diff(dim=2).abs_().mean()) * (255 * cfg.augment.std[1] / 2)


class Tally:
    """Sums over the epoch so far: what the learner measured, and what it was given. They stay on the device."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {"steps": 0, "seconds": 0.0, "spacing": 0, "sums": {}, "counts": {}}
        self.steps, self.seconds, self.spacing = state["steps"], state["seconds"], state["spacing"]
        self.sums: dict[str, Any] = dict(state["sums"])
        self.counts = {name: Counter(counts) for name, counts in state["counts"].items()}

    def add(self, measures: dict[str, Any], batch: Batch, frames: Frames, seconds: float) -> None:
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

    def state(self) -> dict[str, Any]:
        """Plain values, averaged over the processes. This waits for the device."""
        sums = torch.tensor([float(value) for value in self.sums.values()], dtype=torch.float64)
        return {
            **vars(self),
            "sums": dict(zip(self.sums, (parallel.total(sums) / parallel.world()).tolist(), strict=True)),
            "counts": {name: dict(counts) for name, counts in self.counts.items()},
        }

    def means(self) -> dict[str, float]:
        return {name: value / self.steps for name, value in self.state()["sums"].items()}


def require_finite(values: list[Any], cfg: Config, run: Path, step: int) -> None:
    if not all(bool(torch.as_tensor(value).isfinite().all()) for value in values):
        kept = "The last good checkpoint is kept. " if runs.is_started(run) else ""
        raise UserError(
            f"the loss or the weights became NaN or infinite by step {step}. {kept}"
            f"Start again in another --out with a lower --lr than {cfg.lr:g}"
        )


def train(device: torch.device, cfg: Config, frames: Frames, run: Path, args: argparse.Namespace) -> None:
    """One process's part of the run, from its checkpoint if there is one. Only the first process writes."""
    first = parallel.rank() == 0
    trainer = Trainer(cfg, device, args.precision, args.compile)
    learner, per_epoch, kept = trainer.learner, cfg.steps // cfg.epochs, kept_epochs(cfg)
    start, log, tally = resume(run, trainer)
    if first:
        runs.write_log(run, log)

    def save(step: int) -> None:
        state = {
            "format": runs.FORMAT,
            "step": step,
            "settings": runs.plain(cfg),
            "log": log,
            "tally": tally.state(),
        }
        state |= {"learner": learner.state_dict(), "optimizer": trainer.optimizer.state_dict()}
        require_finite([*state["tally"]["sums"].values(), *learner.parameters(), *trainer.statistics], cfg, run, step)
        if first:
            checkpoints.save(run / "checkpoint.pt", state)

    loader = Loader(Sampler(cfg, frames), frames, device)
    workers = default_workers(device.type, parallel.local_processes()) if args.workers is None else args.workers
    stop = threading.Event()
    began = saved = spoke = before = time.monotonic()
    with parallel.on_stop_signal(stop.set):
        for batch in loader.batches(range(start, cfg.steps), workers):
            measures = trainer.step(batch) | {"sharpness": sharpness(batch.views[0], cfg)}
            done, now = batch.step + 1, time.monotonic()
            tally.add(measures, batch, frames, now - before)
            before = now
            parallel.exit_if_orphaned()

            # The processes must agree, and their clocks and signals need not.
            wishes = [stop.is_set(), now - saved >= args.checkpoint_seconds, now - spoke >= 10]
            stopping, saving, speaking = parallel.total(torch.tensor(wishes, dtype=torch.int32)).tolist()
            if (done % args.print_freq == 0 if args.print_freq else speaking or done == start + 1) or done == cfg.steps:
                loss, rate, spoke = tally.means()["loss"], (done - start) / (now - began), now
                require_finite([loss], cfg, run, done)
                if first:
                    say(
                        f"epoch {batch.step // per_epoch + 1}/{cfg.epochs}  step {done:,}/{cfg.steps:,}  loss {loss:.3f} "
                        f"(chance {learner.chance:.3f})  {rate * cfg.batch_size:,.1f} samples/s  "
                        f"{duration((cfg.steps - done) / rate)} left"
                    )
            if done % per_epoch == 0:
                log.append(log_line(cfg, done, tally, learner.chance))
                require_finite([log[-1]["loss"]], cfg, run, done)
                tally = Tally()
                if first:
                    runs.append_log(run, log[-1])
                    if done // per_epoch in kept:
                        checkpoints.save_encoder(runs.kept_encoder(run, done // per_epoch), learner.encoder)
                    if runs.is_collapsed(log) and (
                        done == cfg.steps or (len(log) > 1 and not runs.is_collapsed(log[:-1]))
                    ):
                        say(
                            f"warning: the features have collapsed (feature_std {log[-1]['feature_std']:.4f}): try a lower --lr"
                        )
            if stopping or saving or done == cfg.steps:
                save(done)
                saved = time.monotonic()
            if stopping and done < cfg.steps:
                parallel.barrier()  # the others wait until the checkpoint is whole
                raise Stopped
    if first:
        checkpoints.save_encoder(run / "backbone.pt", learner.encoder)


def resume(run: Path, trainer: Trainer) -> tuple[int, list[dict[str, Any]], Tally]:
    """The step to go on from, the log up to it and the sums of its epoch."""
    path, step, log, tally = run / "checkpoint.pt", 0, [], Tally()
    if path.exists():
        state = checkpoints.load(path)
        if not isinstance(state, dict) or "settings" not in state or from_plain(state["settings"]) != trainer.cfg:
            raise UserError(f"{path} is not of the run that {run / 'config.json'} describes")
        trainer.learner.load_state_dict(state["learner"])
        trainer.optimizer.load_state_dict(state["optimizer"])
        step, log, tally = state["step"], state["log"], Tally(state["tally"])
        if parallel.rank() == 0:
            say(f"resuming from step {step:,}")
    if any(other != (step, trainer.cfg) for other in parallel.everyones((step, trainer.cfg))):
        raise UserError("the machines disagree: give each the same flags and data, and an --out on a disk they share")
    return step, log, tally


def log_line(cfg: Config, step: int, tally: Tally, chance: float) -> dict[str, Any]:
    shares = {
        name: {key: round(count / counts.total(), 4) for key, count in sorted(counts.items())}
        for name, counts in tally.counts.items()
    }
    return {
        "epoch": step * cfg.epochs // cfg.steps - 1,
        "step": step,
        **{name: float(f"{value:.7g}") for name, value in tally.means().items()},
        "chance": round(chance, 4),
        "lr": learning_rate(cfg, step - 1),
        "pairs_per_s": round(tally.steps * cfg.batch_size / tally.seconds, 2),
        "spacing": tally.spacing / 2,
        **shares,
    }
