"""The training loop, which serves every learner and every curriculum."""

import argparse
import math
import threading
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from visual_curricula.runfolder import checkpoints
from visual_curricula.machine import hardware
import learners
from visual_curricula.machine import processes
from visual_curricula.runfolder import runs
from curricula import kept_epochs
from data import Batch, Loader, Sampler, third
from visual_curricula.nets.encoders import average_running_statistics
from visual_curricula.readers.frames import Frames
from visual_curricula.runfolder.log import Tally, sharpness, spread
from visual_curricula.machine.messages import Stopped, UserError, duration, say
from presets import Config
from visual_curricula.nets.transformer import Block
from visual_curricula.machine.threads import default_workers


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
        if processes.world() > 1:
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


def require_finite(values: list[Any], cfg: Config, run: Path, step: int) -> None:
    if not all(bool(torch.as_tensor(value).isfinite().all()) for value in values):
        kept = "The last good checkpoint is kept. " if runs.is_started(run) else ""
        raise UserError(
            f"the loss or the weights became NaN or infinite by step {step}. {kept}"
            f"Start again in another --out with a lower --lr than {cfg.lr:g}"
        )


def train(device: torch.device, cfg: Config, frames: Frames, run: Path, args: argparse.Namespace) -> None:
    """One process's part of the run, from its checkpoint if there is one. Only the first process writes."""
    first = processes.rank() == 0
    trainer = Trainer(cfg, device, args.precision, args.compile)
    learner, per_epoch, kept = trainer.learner, cfg.steps // cfg.epochs, kept_epochs(cfg)
    start, log, tally = resume(run, trainer)
    if first:
        runs.write_log(run, log)

    def save(step: int) -> None:
        state: dict[str, Any] = {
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

    def show(step: int, rate: float) -> None:
        loss = tally.means()["loss"]
        require_finite([loss], cfg, run, step)
        if first:
            say(
                f"epoch {(step - 1) // per_epoch + 1}/{cfg.epochs}  step {step:,}/{cfg.steps:,}  "
                f"loss {loss:.3f} (chance {learner.chance:.3f})  {rate * cfg.batch_size:,.1f} pairs/s  "
                f"{duration((cfg.steps - step) / rate)} left"
            )

    def end_epoch(step: int) -> None:
        line = {"epoch": step // per_epoch - 1, "step": step, **tally.line(cfg.batch_size)}
        log.append(line | {"chance": round(learner.chance, 4), "lr": learning_rate(cfg, step - 1)})
        require_finite([line["loss"]], cfg, run, step)
        if not first:
            return
        runs.append_log(run, log[-1])
        if len(log) in kept:
            checkpoints.save_encoder(
                runs.kept_encoder(run, len(log)), learner.encoder, cfg.augment.mean, cfg.augment.std
            )
        if runs.is_collapsed(log) and (step == cfg.steps or not runs.is_collapsed(log[-2:-1])):
            say(f"warning: the features have collapsed (feature_std {line['feature_std']:.4f}): try a lower --lr")

    loader = Loader(Sampler(cfg, frames), frames, device)
    workers = default_workers(device.type, processes.local_processes()) if args.workers is None else args.workers
    stop = threading.Event()
    began = saved = shown = before = time.monotonic()
    with processes.on_stop_signal(stop.set):
        for batch in loader.batches(range(start, cfg.steps), workers):
            measures = trainer.step(batch) | {"sharpness": sharpness(batch.views[0], cfg)}
            done, now = batch.step + 1, time.monotonic()
            tally.add(measures, batch, frames, now - before, loader.waited)
            before = now
            processes.exit_if_orphaned()

            # The processes must agree, and their clocks and signals need not.
            show_now = done % args.print_freq == 0 if args.print_freq else now - shown >= 10 or done == start + 1
            wishes = [stop.is_set(), now - saved >= args.checkpoint_seconds, show_now]
            stopping, saving, showing = processes.total(torch.tensor(wishes, dtype=torch.int32)).tolist()
            if showing or done == cfg.steps:
                show(done, (done - start) / (now - began))
                shown = now
            if done % per_epoch == 0:
                end_epoch(done)
                tally = Tally()
            if stopping or saving or done == cfg.steps:
                save(done)
                saved = time.monotonic()
            if stopping and done < cfg.steps:
                processes.barrier()  # the others wait until the checkpoint is whole
                raise Stopped
    if first:
        checkpoints.save_encoder(run / "backbone.pt", learner.encoder, cfg.augment.mean, cfg.augment.std)


def resume(run: Path, trainer: Trainer) -> tuple[int, list[dict[str, Any]], Tally]:
    """The step to go on from, the log up to it and the sums of its epoch."""
    path, step, log, tally = run / "checkpoint.pt", 0, [], Tally()
    if path.exists():
        state = checkpoints.load(path)
        started_with = runs.read_config(run)
        settings = state.get("settings") if isinstance(state, dict) else None
        if not settings or any(started_with.get(name, value) != value for name, value in settings.items()):
            raise UserError(f"{path} is not of the run that {run / 'config.json'} describes")
        trainer.learner.load_state_dict(state["learner"])
        trainer.optimizer.load_state_dict(state["optimizer"])
        step, log, tally = state["step"], state["log"], Tally(state["tally"])
        if processes.rank() == 0:
            say(f"resuming from step {step:,}")
    if any(other != (step, trainer.cfg) for other in processes.everyones((step, trainer.cfg))):
        raise UserError("the machines disagree: give each the same flags and data, and an --out on a disk they share")
    return step, log, tally
