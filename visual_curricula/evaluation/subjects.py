"""Which encoders an evaluation scores: those of runs, their untrained starts, or outside weights."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import presets
from curricula import kept_epochs
from visual_curricula import flags
from visual_curricula.machine.digests import file_digest
from visual_curricula.machine.messages import UserError, say
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.settings import Config

MOST_AT_ONCE = 32  # encoders that share a pass over the data


@dataclass(frozen=True)
class Subject:
    folder: Path  # its results go to eval/ in here
    cfg: Config
    weights: Path | None  # None is the encoder at initialisation
    epoch: int | None  # of pretraining
    suffix: str = ""  # of its results' names
    run_format: int | None = None  # None for outside weights
    key: str | None = None  # which encoder to take, of several in one file

    def result(self, name: str) -> Path:
        return self.folder / "eval" / f"{name}{self.suffix}.json"

    @cached_property
    def identity(self) -> str:
        """It changes with the weights, so that a stored result is never taken for another encoder's."""
        if self.weights is None:
            return f"untrained {self.cfg.arch}, seed {self.cfg.seed}"
        return file_digest(self.weights) + (f" {self.key}" if self.key else "")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("encoders").add_argument
    add("runs", nargs="*", type=flags.path, metavar="RUN", help="finished run folders")
    add("--untrained", action="store_true", help="score the same architecture and seed at initialisation instead")
    add("--pretrained", type=flags.path, help="outside weights: a torchvision state dict, MoCo's checkpoint or ours")
    add("-a", "--arch", help="of --pretrained")
    add("--weights-key", metavar="NAME", help="which encoder to take, where --pretrained holds several")
    for flag in ("mean", "std"):
        add(f"--{flag}", type=flags.ranged(float, 0.0 if flag == "mean" else 1e-3, 1), nargs=3, metavar=("R", "G", "B"),
            help="that --pretrained was trained with; default: what the file says, or else ImageNet's")  # fmt: skip
    add("--out", type=flags.path, help="the folder for the results of --pretrained")
    add("--image-size", type=flags.ranged(int, 16, flags.MAX_IMAGE_SIZE), help="default: the run's, or 224")
    add("--preset", choices=presets.PRESETS, help="whose probe and house sets to use; default: the run's")
    add = parser.add_argument_group("stored results").add_argument
    add("--afresh", action="store_true", help="set aside the stored result of this name, and score again")
    add("--allow-overlap", action="store_true", help="score test images that were trained on, and mark the result")


def from_flags(args: argparse.Namespace, own_data: bool, with_kept: bool) -> list[Subject]:
    if bool(args.runs) == bool(args.pretrained) or not bool(args.pretrained) == bool(args.arch) == bool(args.out):
        raise UserError("give either run folders, or --pretrained FILE --arch NAME --out DIR")
    if args.pretrained:
        if not args.pretrained.is_file():
            raise UserError(f"there is no file {args.pretrained}")
        preset = args.preset or ("paper" if own_data else "demo")
        cfg = presets.resolve("moco", preset, arch=args.arch, image_size=args.image_size or 224)
        from visual_curricula.runfolder import checkpoints

        mean, std = checkpoints.normalisation(args.pretrained) or (cfg.augment.mean, cfg.augment.std)
        augment = replace(cfg.augment, mean=tuple(args.mean or mean), std=tuple(args.std or std))
        finals = [Subject(args.out, replace(cfg, augment=augment), args.pretrained, None, key=args.weights_key)]
    elif args.weights_key or args.mean or args.std:
        raise UserError("--weights-key, --mean and --std describe --pretrained, and a run knows its own")
    else:
        given = list({run.resolve(): run for run in args.runs}.values())
        dry = [] if args.untrained else [run for run in given if runs.is_dry(run)]  # runs/* takes them in
        if dry == given:
            raise UserError(f"{dry[0]} is a dry run, which has no encoder: train it without --dry-run")
        if dry:
            say(f"note: passing over dry runs: {', '.join(map(str, dry))}")
        finals = [_of_run(run, args) for run in given if run not in dry]
    if args.untrained:
        return [replace(final, weights=None, epoch=0, suffix="-untrained") for final in finals]
    kept = [
        replace(final, weights=runs.kept_encoder(final.folder, epoch), epoch=epoch, suffix=f"-epoch-{epoch:04d}")
        for final in (finals if with_kept else [])
        for epoch in sorted(kept_epochs(final.cfg))
        if runs.kept_encoder(final.folder, epoch).exists()  # they may have been deleted to save space
    ]
    return kept + finals


def name_ending(args: argparse.Namespace, probe: str, usual: bool = True, departures: Sequence[str] = ()) -> str:
    """What tells a result's name from that of the run's own probe and image size."""
    words = [probe] if not usual or (args.preset and args.runs) else []
    words += [*departures, f"{args.image_size}px"] if args.image_size and args.runs else departures
    return "".join(f"-{word}" for word in words)


def alike(subjects: list[Subject]) -> list[list[Subject]]:
    """Groups that take the same views and the same probe, and so can share one pass over the data."""
    groups = defaultdict(list)
    for subject in subjects:
        cfg = subject.cfg
        groups[cfg.preset, cfg.probe, cfg.image_size, cfg.clip_frames, cfg.is_video].append(subject)
    return [group[i : i + MOST_AT_ONCE] for group in groups.values() for i in range(0, len(group), MOST_AT_ONCE)]


def _of_run(run: Path, args: argparse.Namespace) -> Subject:
    cfg = runs.settings_of(run)
    if not args.untrained and not runs.is_finished(run):
        raise UserError(f"{run} has not finished: it has no backbone.pt. Its pretrain.py command goes on with it")
    if args.image_size not in (None, cfg.image_size) and cfg.is_transformer:
        raise UserError(f"{run} is a transformer's, whose positions fit {cfg.image_size} px only: drop --image-size")
    if args.preset:
        cfg = replace(cfg, preset=args.preset, probe=presets.resolve(cfg.learner, args.preset).probe)
    cfg = replace(cfg, image_size=args.image_size or cfg.image_size)
    return Subject(run, cfg, run / "backbone.pt", cfg.epochs, run_format=runs.read_config(run)["format"])
