"""Give encoders the results that they lack on a labelled set: the checks, the processes and the files."""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from visual_curricula.evaluation import results
from visual_curricula.evaluation.features import encode
from visual_curricula.evaluation.frozen import Encoder, freeze, require_unchanged_network
from visual_curricula.evaluation.inputs import open_split
from visual_curricula.evaluation.overlap import check_overlap, task_keys
from visual_curricula.evaluation.probes import as_head
from visual_curricula.evaluation.results import Probe, Result
from visual_curricula.evaluation.saved import SavedEncoder
from visual_curricula.machine import hardware, processes
from visual_curricula.machine.digests import digest
from visual_curricula.machine.disk import cache_root, locked, read_json
from visual_curricula.machine.messages import UserError, say, say_left_out
from visual_curricula.readers.examples import LabelledSet


def score(group: list[SavedEncoder], task: LabelledSet, probe: Probe, name: str, args: argparse.Namespace) -> None:
    """Give each encoder its eval/NAME.json and NAME.pt, unless it has them."""
    if processes.under_torchrun():
        raise UserError("an evaluation uses the GPUs of one machine: start it without torchrun")
    say_left_out(task.left_out)
    keys = task_keys(task)
    description, files = keys.description, [file for file, _ in task.test]
    todo: dict[SavedEncoder, Result] = {}
    for saved in {(each.folder, each.cfg.arch): each for each in group}.values():
        require_unchanged_network(saved)
    for saved in group:
        wanted = results.stamp(saved, description, probe.protocol)
        if args.afresh or not results.is_stored(saved, name, wanted, probe):
            overlap = check_overlap(saved, task.root, files, keys.test, keys.train, args.allow_overlap)
            todo[saved] = wanted | {"overlap": overlap, "code": probe.code(saved.cfg)}
    if not todo:
        return
    for saved in todo:  # a read-only folder is found out before the work
        saved.result(name).parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=saved.result(name).parent).close()
    heads = [] if args.afresh else _heads_for_sharp_images(list(todo), description, probe, name)
    paths = [str(saved.result(name).resolve()) for saved in todo]
    inputs = [record | {"code": record["code"]["trace"]} for record in todo.values()]  # the same after a new comment
    folder = cache_root() / "features" / digest((paths, inputs, args.precision, args.device))
    with locked(folder.with_suffix(".lock")):
        nproc = args.nproc or hardware.default_processes(args.device)
        processes.launch(_score_and_write, (todo, heads, task, probe, name, folder, args), nproc, args.device)
        shutil.rmtree(folder, ignore_errors=True)


def _score_and_write(
    device: torch.device,
    todo: dict[SavedEncoder, Result],
    heads: list[dict[str, Any]],
    task: LabelledSet,
    probe: Probe,
    name: str,
    folder: Path,
    args: argparse.Namespace,
) -> None:
    """One process's part of the work."""
    group, protocol, classes = list(todo), probe.protocol, task.classes
    train, test = (open_split(task, examples, group[0].cfg) for examples in (task.train, task.test))
    frozen = freeze([Encoder(saved) for saved in group], device, args, train if protocol.refit_norms else None)
    if processes.rank() == 0:
        say(
            f"{task.name} ({task.layout}): {len(classes)} classes, {len(train):,} training and {len(test):,} test "
            f"examples; {len(group)} encoder(s), {protocol.name} probe, on {hardware.describe(device)}"
        )
    test = replace(test, setting=probe.test_setting)
    features = encode(frozen, train, test, 0 if heads else protocol.cache_views, folder)
    given = [as_head(state, device) for state in heads]
    for i, head, scores in probe.measure(protocol, features, given, args.checkpoint_seconds):
        saved = group[i]
        result = scores | {"n_train": len(train), "n_test": len(test), "epoch": saved.epoch}
        state = {key: value.cpu() for key, value in head.state_dict().items()}
        state |= {"classes": classes, "norms": frozen.norms[i], "short_side": test.framing.short_side}
        processes.exit_if_orphaned()
        results.write(saved.result(name), result | todo[saved] | {"precision": frozen.precision}, state)


def _heads_for_sharp_images(
    group: list[SavedEncoder], task: dict[str, Any], probe: Probe, name: str
) -> list[dict[str, Any]]:
    """Blurred test images need no new heads, if every encoder has its head for sharp ones."""
    if not probe.protocol.test_blur:
        return []
    name = name.removesuffix(f"-blur{probe.protocol.test_blur}")
    sharp = replace(probe, protocol=replace(probe.protocol, test_blur=0), test_setting=None)
    for saved in group:
        stored = read_json(saved.result(name)) if saved.result(name).exists() else {}
        wanted = results.stamp(saved, task, sharp.protocol)
        if results.changed_inputs(stored, wanted) or not sharp.is_same_code(stored["code"], saved.cfg):
            return []
    return [results.read_head(saved, name) for saved in group]
