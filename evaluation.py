"""Scoring encoders on a labelled set: features, then the probe and retrieval, then a result file for each."""

import argparse
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import checkpoints
import hardware
import parallel
import probes
from disk import cache_root, locked, read_json, require_space, write_json
from encoders import fold_batch_norms, initial_encoder
from features import Encoders, Split, encode, open_split, refit_norms
from messages import UserError, say
from presets import Protocol
from subjects import Subject
from tasks import Task
from workers import default_workers


def frozen(
    subjects: list[Subject], device: torch.device, args: argparse.Namespace, refit_on: Split | None = None
) -> Encoders:
    """In evaluation mode, without gradients, and with no batch norm left whose statistics could move."""
    modules, widths = [], []
    for subject in subjects:
        encoder, width = initial_encoder(subject.cfg)
        if subject.weights:
            checkpoints.load_encoder(encoder, subject.weights)
        modules.append(encoder.to(device))
        widths.append(width)
    workers = default_workers(device.type, parallel.world()) if args.workers is None else args.workers
    precision = args.precision or hardware.pick_precision(device)
    encoders = Encoders(modules, widths, [subject.cfg.augment for subject in subjects], device, precision, workers)
    if refit_on:
        refit_norms(encoders, refit_on)
    for module in modules:
        fold_batch_norms(module).requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return encoders


def stamp(subject: Subject, task: dict[str, Any], protocol: Protocol) -> dict[str, Any]:
    """All that decides a result."""
    settings = json.loads(json.dumps(asdict(protocol))) | {"image_size": subject.cfg.image_size}
    if not protocol.refit_norms:  # the key is optional in format 1
        del settings["refit_norms"]
    return {"encoder": subject.identity, "task": task, "protocol": settings}


def differences(path: Path, wanted: dict[str, Any]) -> list[str]:
    stored = read_json(path)
    return [part for part in wanted if stored.get(part) != wanted[part]]


def is_stored(path: Path, wanted: dict[str, Any]) -> bool:
    """Whether the result is there already. One of another kind is never overwritten."""
    if path.exists() and (changed := differences(path, wanted)):
        raise UserError(f"{path} holds a result with another {' and '.join(changed)}: delete it, or give a --name")
    return path.exists()


def score(subjects: list[Subject], task: Task, protocol: Protocol, name: str, args: argparse.Namespace) -> None:
    """Give each subject its eval/NAME.json and NAME.pt, unless it has them. The subjects take the same views."""
    if parallel.under_torchrun():
        raise UserError("an evaluation uses the GPUs of one machine: start it without torchrun")
    description = task.describe()
    todo = [each for each in subjects if not is_stored(each.result(name), stamp(each, description, protocol))]
    if not todo:
        return
    for subject in todo:  # a read-only folder is found out before the work
        subject.result(name).parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=subject.result(name).parent).close()
    key = repr([(str(each.result(name).resolve()), stamp(each, description, protocol)) for each in todo])
    work = cache_root() / "features" / hashlib.sha256(key.encode()).hexdigest()[:16]
    with locked(work.with_suffix(".lock")):
        if not all(subject.result(name).exists() for subject in todo):  # another process may have done it
            nproc = args.nproc or hardware.default_processes(args.device)
            parallel.launch(_score, (todo, task, description, protocol, name, work, args), nproc, args.device)
        shutil.rmtree(work, ignore_errors=True)


def _score(
    device: torch.device,
    subjects: list[Subject],
    task: Task,
    description: dict[str, Any],
    protocol: Protocol,
    name: str,
    work: Path,
    args: argparse.Namespace,
) -> None:
    train, test = (open_split(task, examples, subjects[0].cfg) for examples in (task.train, task.test))
    encoders, classes = frozen(subjects, device, args, train if protocol.refit_norms else None), task.classes
    heads, curves = _kept_heads(subjects, description, protocol, name, device), None
    versions = list(range(1 if heads else protocol.cache_views + 1))
    if parallel.rank() == 0:
        say(
            f"{task.name} ({task.layout}): {len(classes)} classes, {len(train):,} training and {len(test):,} test "
            f"examples; {len(subjects)} encoder(s), {protocol.name} probe, on {hardware.describe(device)}"
        )
        if not work.exists():
            size = 4 * sum(encoders.widths) * (len(train) * len(versions) + len(test))
            require_space(work, size, "keeping the features")

    # These two passes open every file, so a broken one is found before a probe is trained.
    tested = [each[0] for each in encode(encoders, replace(test, blur=protocol.test_blur), [0], work, "test")]
    trained = encode(encoders, train, versions, work, "training")
    for subject, features in zip(subjects, tested, strict=True):
        if not np.isfinite(features).all():
            raise UserError(f"the features of {subject.weights or subject.identity} are NaN or infinite")
    if protocol.epochs and not heads:
        heads = [_new_head(width, len(classes), device) for width in encoders.widths]

        def features_of(steps: Iterator[probes.Step]) -> Iterator[list[Tensor]]:
            return _batches(steps, encoders, train, trained if protocol.cache_views else None)

        def scores() -> list[dict[str, float]]:
            return [probes.accuracy(head, x, test.labels) for head, x in zip(heads, tested, strict=True)]

        curves = probes.descend(
            protocol,
            nn.ModuleList(heads),
            features_of,
            train.labels,
            scores,
            work / "probe.pt",
            args.checkpoint_seconds,
        )

    for i in range(parallel.rank(), len(subjects), parallel.world()):
        head = heads[i] if heads else probes.solve(protocol, trained[i][0], train.labels, len(classes), device)
        result = {
            **probes.accuracy(head, tested[i], test.labels),
            "retrieval": probes.retrieval(trained[i][0], train.labels, tested[i], test.labels, device),
            "n_train": len(train),
            "n_test": len(test),
            "epoch": subjects[i].epoch,
            **stamp(subjects[i], description, protocol),
            "precision": encoders.precision,
            **({"curve": curves[i]} if curves else {}),
        }
        parallel.exit_if_orphaned()
        path = subjects[i].result(name)
        weights = {key: value.cpu() for key, value in head.state_dict().items()}
        checkpoints.save(path.with_suffix(".pt"), {**weights, "classes": classes})
        write_json(path, result)


def _new_head(width: int, classes: int, device: torch.device) -> nn.Linear:
    head = nn.Linear(width, classes)
    nn.init.normal_(head.weight, std=0.01, generator=torch.Generator().manual_seed(0))
    nn.init.zeros_(head.bias)
    return head.to(device)


def as_head(state: dict[str, Any], device: torch.device) -> nn.Linear:
    classes, width = state["weight"].shape
    head = nn.Linear(width, classes, device=device)
    head.load_state_dict({key: state[key] for key in ("weight", "bias")})
    return head


def _kept_heads(
    subjects: list[Subject], task: dict[str, Any], protocol: Protocol, name: str, device: torch.device
) -> list[nn.Linear]:
    """Blurred test images need no new probe, if every subject has the one for sharp images."""
    sharp = [subject.result(name.removesuffix(f"-blur{protocol.test_blur}")) for subject in subjects]
    usable = protocol.test_blur and all(
        path.exists() and not differences(path, stamp(subject, task, replace(protocol, test_blur=0)))
        for subject, path in zip(subjects, sharp, strict=True)
    )
    return [as_head(checkpoints.load(path.with_suffix(".pt")), device) for path in sharp] if usable else []


def _batches(
    steps: Iterator[probes.Step], encoders: Encoders, train: Split, cached: list[np.ndarray] | None
) -> Iterator[list[Tensor]]:
    """Each step's features by encoder: of fresh views, or of the cached views in turn."""
    if cached:
        for epoch, rows in steps:
            version = 1 + (epoch + rows) % (len(cached[0]) - 1)
            yield [hardware.to_device(store[version, rows], encoders.device) for store in cached]
        return
    world, (steps, ahead) = parallel.world(), tee(steps)
    # A short last batch is filled up so that the processes' shares are equal, and cut back once gathered.
    shares = ((np.resize(rows, (world, -(-len(rows) // world)))[parallel.rank()], [1 + epoch]) for epoch, rows in ahead)
    for (_, rows), (features,) in zip(steps, encoders.stream(train, shares), strict=True):
        yield [parallel.gather(each)[: len(rows)] for each in features]
