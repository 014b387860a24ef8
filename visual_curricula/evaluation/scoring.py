"""Scoring encoders on a labelled set: features, then the probe and retrieval, then a result file for each."""

import argparse
import io
import json
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import asdict, replace
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import presets
from visual_curricula.evaluation import probes
from visual_curricula.evaluation.features import Encoders, Split, encode, open_split, refit_norms, views_of
from visual_curricula.evaluation.overlap import check_overlap, contents_of
from visual_curricula.evaluation.subjects import Subject
from visual_curricula.machine import hardware, processes
from visual_curricula.machine.digests import digest
from visual_curricula.machine.disk import cache_root, locked, read_json, require_space, write_json
from visual_curricula.machine.messages import UserError, say, say_left_out
from visual_curricula.machine.threads import default_workers
from visual_curricula.nets.batch_norm import fold_batch_norms
from visual_curricula.nets.encoders import initial_encoder
from visual_curricula.preflight.traces import MadeUp, length, trace_encoder
from visual_curricula.readers.examples import LabelledSet
from visual_curricula.readers.images import Framing, with_margin
from visual_curricula.runfolder import checkpoints, runs
from visual_curricula.runfolder.identity import (
    Stale,
    Trace,
    changed_parts,
    commit,
    set_aside,
    source_digest,
    trace_numbers,
)
from visual_curricula.runfolder.settings import Config, Protocol

SCRIPTS = Path(presets.__file__).parent


def frozen(
    subjects: list[Subject],
    device: torch.device,
    args: argparse.Namespace,
    refit_on: Split | None = None,
    norms: list[dict[str, Tensor]] | None = None,
) -> Encoders:
    """In evaluation mode, without gradients, and with no batch norm left whose statistics could move.

    The statistics are those measured on `refit_on`, or the given `norms`, or else the weights' own.
    """
    modules, widths = [], []
    for i, subject in enumerate(subjects):
        encoder, width = initial_encoder(subject.cfg)
        if subject.weights:
            checkpoints.load_encoder(encoder, subject.weights, subject.key)
        if norms:
            encoder.load_state_dict(encoder.state_dict() | norms[i])
        modules.append(encoder.to(device))
        widths.append(width)
    workers = default_workers(device.type, processes.world()) if args.workers is None else args.workers
    precision = args.precision or hardware.pick_precision(device)
    encoders = Encoders(modules, widths, [subject.cfg.augment for subject in subjects], device, precision, workers)
    if refit_on:
        refit_norms(encoders, refit_on)
    norms = [{key: value.cpu() for key, value in each.state_dict().items() if ".running_" in key} for each in modules]
    for module in modules:
        fold_batch_norms(module).requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return replace(encoders, norms=norms)


def stamp(subject: Subject, task: dict[str, Any], protocol: Protocol) -> dict[str, Any]:
    """All that decides a result, beside the code."""
    cfg = subject.cfg
    settings = asdict(protocol) | {"image_size": cfg.image_size, "mean": cfg.augment.mean, "std": cfg.augment.std}
    return {
        "format": runs.FORMAT,
        "encoder": subject.identity,
        "task": task,
        "protocol": json.loads(json.dumps(settings)),
    }


class Code:
    """Today's code for one protocol. Its traces are measured only if the source files differ from a result's."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol, self.source = protocol, source_digest(SCRIPTS)
        self.encoders: dict[tuple, Trace] = {}

    @cached_property
    def probe(self) -> Trace:
        return trace_probe(self.protocol)

    def encoder(self, cfg: Config) -> Trace:
        if (kind := (cfg.arch, cfg.clip_frames)) not in self.encoders:
            self.encoders[kind] = trace_encoder(cfg)
        return self.encoders[kind]

    def record(self, cfg: Config) -> dict[str, Any]:
        return {"commit": commit(SCRIPTS), "source": self.source, "trace": self.encoder(cfg) | self.probe}

    def made(self, stored: dict[str, Any], cfg: Config) -> bool:
        return stored["source"] == self.source or not changed_parts(stored["trace"], self.record(cfg)["trace"])

    def require_same_encoder(self, subject: Subject) -> None:
        """Weights that still fit an edited encoder would give features that no training made."""
        stored = runs.read_config(subject.folder).get("code") if subject.run_format else None
        if stored and stored["source"] != self.source and changed_parts(stored["trace"], self.encoder(subject.cfg)):
            raise UserError(
                f"the code of the {subject.cfg.arch} encoder has changed since {subject.folder} was trained: undo the "
                "edit, or train it again with pretrain.py --afresh"
            )


def trace_probe(protocol: Protocol) -> Trace:
    """The head and the scores of a tiny probe on three plain colours, with a quarter of the test labels wrong."""
    cfg = presets.resolve("moco", "smoke")
    labels, colours = np.arange(24) % 3, np.array([[200, 0, 0], [0, 120, 0], [40, 90, 200]], np.uint8)

    def split(version: int, given: np.ndarray) -> Split:
        pictures = MadeUp(40, version)
        return Split(given, lambda i: [pictures.read(i) // 5 + colours[labels[i]]], Framing(32, with_margin(32)))

    train, test = split(1, labels), split(2, np.where(np.arange(24) < 6, (labels + 1) % 3, labels))
    protocol = replace(protocol, epochs=min(protocol.epochs, 6), cache_views=min(protocol.cache_views, 2))
    machine = argparse.Namespace(workers=0, precision="float32", checkpoint_seconds=math.inf)
    subject = Subject(Path(), cfg, None, 0)
    with tempfile.TemporaryDirectory() as work, redirect_stderr(io.StringIO()):
        encoders = frozen([subject], torch.device("cpu"), machine, train if protocol.refit_norms else None)
        ((_, head, scores),) = _measure(encoders, train, test, 3, protocol, [], Path(work), machine)
        (tested,) = encoders(views_of(replace(test, blur=protocol.test_blur), np.arange(8), [0])[0])
    numbers = [length([tested]), length([head.weight.detach()]), scores["top1"], scores["top5"]]
    return {"probe": trace_numbers([*numbers, scores["retrieval"]["1"], scores["retrieval"]["5"]])}


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """A setting of the protocol that is newer than the result counts as having had its default."""
    defaults = json.loads(json.dumps(asdict(Protocol(""))))
    stored = stored | {"protocol": defaults | stored.get("protocol", {})}
    wanted = wanted | {"protocol": defaults | wanted["protocol"]}
    return [part for part in wanted if stored.get(part) != wanted[part]]


def is_stored(path: Path, wanted: dict[str, Any], code: Code, subject: Subject, afresh: bool) -> bool:
    """Whether the result is there already. One that other inputs or other code made is never overwritten."""
    if not path.exists() or afresh:
        return False
    stored = read_json(path)
    if "format" not in stored:
        say(f"note: {path} is of format 1, which did not record its pixels or its code, so it is scored again")
        return False
    if changed := differences(stored, wanted):
        raise Stale(f"{path} holds a result with another {' and '.join(changed)}: give a --name")
    if not code.made(stored["code"], subject.cfg):
        raise Stale(f"the code of the probe or the encoder has changed since {path} was scored: give a --name")
    return True


def write_result(path: Path, result: dict[str, Any], head: dict[str, Any] | None = None) -> None:
    if path.exists():
        set_aside(path, path.with_suffix(".pt"))
    if head:
        checkpoints.save(path.with_suffix(".pt"), head)
    write_json(path, result)


def score(subjects: list[Subject], task: LabelledSet, protocol: Protocol, name: str, args: argparse.Namespace) -> None:
    """Give each subject its eval/NAME.json and NAME.pt, unless it has them. The subjects take the same views."""
    if processes.under_torchrun():
        raise UserError("an evaluation uses the GPUs of one machine: start it without torchrun")
    say_left_out(task.left_out)
    contents, code = contents_of(task), Code(protocol)
    description, files = contents.description, [file for file, _ in task.test]
    todo, records = [], []
    for subject in subjects:
        code.require_same_encoder(subject)
        wanted = stamp(subject, description, protocol)
        if not is_stored(subject.result(name), wanted, code, subject, args.afresh):
            overlap = check_overlap(subject, task.root, files, contents.test, contents.train, args.allow_overlap)
            todo.append(subject)
            records.append(wanted | {"overlap": overlap, "code": code.record(subject.cfg)})
    if not todo:
        return
    for subject in todo:  # a read-only folder is found out before the work
        subject.result(name).parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=subject.result(name).parent).close()
    heads = [] if args.afresh else _kept_heads(todo, description, protocol, name)
    paths = [str(each.result(name).resolve()) for each in todo]
    inputs = [record | {"code": record["code"]["trace"]} for record in records]  # a new comment loses no progress
    work = cache_root() / "features" / digest((paths, inputs, args.precision, args.device))
    with locked(work.with_suffix(".lock")):
        nproc = args.nproc or hardware.default_processes(args.device)
        processes.launch(_score, (todo, records, heads, task, protocol, name, work, args), nproc, args.device)
        shutil.rmtree(work, ignore_errors=True)


def _score(
    device: torch.device,
    subjects: list[Subject],
    records: list[dict[str, Any]],
    kept_heads: list[dict[str, Any]],
    task: LabelledSet,
    protocol: Protocol,
    name: str,
    work: Path,
    args: argparse.Namespace,
) -> None:
    train, test = (open_split(task, examples, subjects[0].cfg) for examples in (task.train, task.test))
    encoders, classes = frozen(subjects, device, args, train if protocol.refit_norms else None), task.classes
    if processes.rank() == 0:
        say(
            f"{task.name} ({task.layout}): {len(classes)} classes, {len(train):,} training and {len(test):,} test "
            f"examples; {len(subjects)} encoder(s), {protocol.name} probe, on {hardware.describe(device)}"
        )
        size = 4 * sum(encoders.widths) * (len(train) * (1 if kept_heads else protocol.cache_views + 1) + len(test))
        require_space(work, size - sum(file.stat().st_size for file in work.glob("*")), "keeping the features")
    heads = [as_head(state, device) for state in kept_heads]
    for i, head, scores in _measure(encoders, train, test, len(classes), protocol, heads, work, args):
        result = scores | {"n_train": len(train), "n_test": len(test), "epoch": subjects[i].epoch}
        weights = {key: value.cpu() for key, value in head.state_dict().items()}
        processes.exit_if_orphaned()
        write_result(
            subjects[i].result(name),
            result | records[i] | {"precision": encoders.precision},
            weights | {"classes": classes, "norms": encoders.norms[i]},
        )


def _measure(
    encoders: Encoders,
    train: Split,
    test: Split,
    classes: int,
    protocol: Protocol,
    heads: list[nn.Linear],
    work: Path,
    args: argparse.Namespace,
) -> Iterator[tuple[int, nn.Linear, dict[str, Any]]]:
    """The index, head and scores of each encoder that this process is to write. Given `heads`, none is trained."""
    device, curves = encoders.device, None
    versions = list(range(1 if heads else protocol.cache_views + 1))
    # These two passes open every file, so a broken one is found before a probe is trained.
    tested = [each[0] for each in encode(encoders, replace(test, blur=protocol.test_blur), [0], work, "test")]
    trained = encode(encoders, train, versions, work, "training")
    if not all(np.isfinite(features).all() for features in tested):
        raise UserError("an encoder's features are NaN or infinite, so it cannot be scored")
    if protocol.epochs and not heads:
        heads = [_new_head(width, classes, device) for width in encoders.widths]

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

    for i in range(processes.rank(), len(tested), processes.world()):
        head = heads[i] if heads else probes.solve(protocol, trained[i][0], train.labels, classes, device)
        result = {
            **probes.accuracy(head, tested[i], test.labels),
            "retrieval": probes.retrieval(trained[i][0], train.labels, tested[i], test.labels, device),
            **({"curve": curves[i]} if curves else {}),
        }
        yield i, head, result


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


def _kept_heads(subjects: list[Subject], task: dict[str, Any], protocol: Protocol, name: str) -> list[dict[str, Any]]:
    """Blurred test images need no new probe, if every subject has the one for sharp images."""
    if not protocol.test_blur:
        return []
    code, heads = Code(replace(protocol, test_blur=0)), []
    for subject in subjects:
        path = subject.result(name.removesuffix(f"-blur{protocol.test_blur}"))
        stored = read_json(path) if path.exists() else {}
        if differences(stored, stamp(subject, task, code.protocol)) or not code.made(stored["code"], subject.cfg):
            return []
        heads.append(checkpoints.load(path.with_suffix(".pt")))
    return heads


def _batches(
    steps: Iterator[probes.Step], encoders: Encoders, train: Split, cached: list[np.ndarray] | None
) -> Iterator[list[Tensor]]:
    """Each step's features by encoder: of fresh views, or of the cached views in turn."""
    if cached:
        for epoch, rows in steps:
            version = 1 + (epoch + rows) % (len(cached[0]) - 1)
            yield [hardware.to_device(store[version, rows], encoders.device) for store in cached]
        return
    world, (steps, ahead) = processes.world(), tee(steps)
    # A short last batch is filled up so that the processes' shares are equal, and cut back once gathered.
    shares = (
        (np.resize(rows, (world, -(-len(rows) // world)))[processes.rank()], [1 + epoch]) for epoch, rows in ahead
    )
    for (_, rows), (features,) in zip(steps, encoders.stream(train, shares), strict=True):
        yield [processes.gather(each)[: len(rows)] for each in features]
