"""The time and disk that the outstanding runs need, measured on this machine. It runs in a worker."""

import time
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import repeat
from pathlib import Path
from statistics import median
from typing import Any

import torch

import models
import pretrain
from curricula import epoch_settings
from study import jobs
from study.plan import Plan, run_folder
from study.values import arguments
from visual_curricula.machine import hardware
from visual_curricula.machine.messages import UserError
from visual_curricula.nets.batch_norm import fit_groups
from visual_curricula.readers.cache import choose_encoding, expected_counts
from visual_curricula.readers.folders import scan
from visual_curricula.readers.frames import needs_of
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.settings import Config, from_plain
from visual_curricula.views.batch import random_batch

CPU_PIXELS = 2_000_000  # of a timed batch; a published one would take minutes a step, so a part is timed


def cost_of(cfg: Config) -> tuple:
    """Runs that agree in this take the same time a step."""
    return cfg.learner, cfg.arch, cfg.image_size, cfg.batch_size, cfg.clip_frames, cfg.own.get("moco_k")


def time_step(cfg: Config, device: torch.device, precision: str | None) -> float:
    """Seconds that the learner takes for a step on random views."""
    cfg = fit_groups(cfg, 1, may_rise=True)
    views, unit = cfg.clip_frames or 2, 2 * (cfg.bn_groups or 1)
    size = cfg.batch_size
    if device.type == "cpu":
        size = min(size, max(CPU_PIXELS // (views * cfg.image_size**2 * unit), 1) * unit)
    timed = replace(cfg, batch_size=size)
    batches = repeat(random_batch(timed, device))
    steps = pretrain.train(
        timed, *pretrain.prepare(timed, device), batches, precision or hardware.pick_precision(device)
    )
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 0.5):  # the first step is a warm-up
        began = time.monotonic()
        next(steps)[1]["loss"].item()
        times.append(time.monotonic() - began)
    return median(times[1:]) * cfg.batch_size / size


@cache
def weight_bytes(cfg: Config) -> tuple[int, int]:
    """Of a checkpoint, and of an encoder."""
    with torch.device("meta"):
        learner: Any = models.build(cfg)
    trained = sum(weight.nbytes for weight in learner.parameters() if weight.requires_grad)
    whole, encoder = (sum(value.nbytes for value in part.state_dict().values()) for part in (learner, learner.encoder))
    return whole + trained * (1 if cfg.optimizer == "sgd" else 2), encoder


@cache
def count_frames(folder: Path, pattern: str | None, fps: float) -> int:
    return int(expected_counts(scan(folder, pattern), fps).sum())


def measure(out: Path, plan: Plan, todo: list[str], kind: str | None, precision: str | None) -> dict[str, Any]:
    device = hardware.pick_device(kind)
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    hardware.tune(device)

    logged: dict[tuple, list[float]] = defaultdict(list)
    for name in plan.runs:
        if jobs.is_trained(out, plan, name):
            cfg, log = from_plain(plan.runs[name].settings), runs.read_log(run_folder(out, name))
            logged[cost_of(cfg)] += [cfg.batch_size / line["pairs_per_s"] for line in log if line["pairs_per_s"]]
    per_step = {cost: median(values) for cost, values in logged.items() if values}
    seconds, timed, disk, caches = {}, False, 0, {}
    for name in (name for name in todo if name in plan.runs and not jobs.is_trained(out, plan, name)):
        cfg, args = from_plain(plan.runs[name].settings), arguments(pretrain.make_parser(), plan.runs[name].values)
        needs = needs_of(cfg, epoch_settings(cfg))
        people = 12 * cfg.house_person_frames  # three in each of four groups
        frames = (
            count_frames(args.data, args.pattern, cfg.fps) if args.data else people if needs.ages else cfg.house_steps
        )
        cfg = replace(cfg, steps_per_epoch=cfg.steps_per_epoch or max(frames // cfg.batch_size, 1))
        if cost_of(cfg) not in per_step:
            try:
                per_step[cost_of(cfg)], timed = time_step(cfg, device, precision), True
            except torch.OutOfMemoryError:
                raise UserError(
                    f"{name} does not fit on one GPU: leave its learner out of --learners, or lower its batch "
                    f"with --flags '{cfg.learner}: --batch-size N'"
                ) from None
        seconds[name] = cfg.steps * per_step[cost_of(cfg)]
        checkpoint, encoder = weight_bytes(replace(cfg, seed=0, curriculum="none", mode="dev"))
        disk += checkpoint + encoder * (1 + len(plan.runs[name].kept))
        raw = choose_encoding(frames * len(cfg.lightings), cfg.frame_size) == "raw"
        each = cfg.frame_size**2 * (3 if raw else 0.6) + (0 if args.data else 2 * cfg.frame_size**2)
        for version in ("", *needs.lightings, "between" if needs.between else ""):
            caches[args.data, needs.ages, cfg.frame_size, version] = frames * each
    return {"gpus": gpus, "seconds": seconds, "timed": timed, "disk": disk, "cache": sum(caches.values())}
