"""Give encoders what they lack on a labelled set: a result, a file of their features, and their robustness."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from visual_curricula.evaluation import results
from visual_curricula.evaluation.features import encode
from visual_curricula.evaluation.frozen import Encoder, FrozenEncoders, freeze, require_unchanged_network
from visual_curricula.evaluation.inputs import Split, open_split
from visual_curricula.evaluation.overlap import check_overlap, describe, keys_of
from visual_curricula.evaluation.probes import accuracy, as_head
from visual_curricula.evaluation.results import Probe, Result
from visual_curricula.evaluation.robustness import Robustness, is_same_record
from visual_curricula.evaluation.saved import SavedEncoder
from visual_curricula.machine import hardware, processes
from visual_curricula.machine.digests import digest
from visual_curricula.machine.disk import cache_root, locked, read_json, write_json
from visual_curricula.machine.messages import UserError, say, say_left_out
from visual_curricula.readers.examples import LabelledSet
from visual_curricula.runfolder import checkpoints
from visual_curricula.runfolder.identity import Stale, set_aside

Todo = dict[SavedEncoder, Result]  # with what each one's result is to record


@dataclass(frozen=True)
class Scoring:
    """One labelled set, one probe and one name for the results."""

    labelled: LabelledSet
    probe: Probe
    name: str
    args: argparse.Namespace

    def score(self, group: list[SavedEncoder], save_features: bool = False) -> list[SavedEncoder]:
        """Give each encoder its eval/NAME.json and NAME.pt. Returns the group, less any baseline that gets none."""
        if processes.under_torchrun():
            raise UserError("an evaluation uses the GPUs of one machine: start it without torchrun")
        say_left_out(self.labelled.left_out)
        train_keys, test_keys = (
            keys_of(self.labelled, examples) for examples in (self.labelled.train, self.labelled.test)
        )
        description, files = describe(self.labelled, train_keys, test_keys), [file for file, _ in self.labelled.test]
        todo, scored = {}, []
        for saved in {saved.folder: saved for saved in group}.values():
            require_unchanged_network(saved)
        for saved in group:
            wanted = results.stamp(saved, description, self.probe.protocol)
            afresh = self.args.afresh and self.may_work_on(saved)
            try:
                is_stored = not afresh and results.is_stored(saved, self.name, wanted, self.probe, self.labelled.root)
            except Stale as error:
                if not saved.is_baseline:
                    raise
                say(f"note: there is no untrained baseline, because {error}")
                continue
            if not is_stored and self.may_work_on(saved):
                overlap = check_overlap(
                    saved, self.labelled.root, files, test_keys, train_keys, self.args.allow_overlap
                )
                todo[saved] = wanted | {"overlap": overlap, "code": self.probe.code(saved.cfg)}
            if is_stored or saved in todo:
                scored.append(saved)
        to_save = [saved for saved in group if save_features and not saved.is_baseline]
        self._launch(self._score, todo, [] if self.args.afresh else self._sharp_heads(todo), to_save, train_keys)
        self._launch(self._save_features, {each: {} for each in to_save if not self.features_file(each).exists()})
        return scored

    def update_robustness(self, group: list[SavedEncoder], tests: Robustness, wanted: bool) -> None:
        """Take it out of the results that other tests gave it to. If it is `wanted`, add it where it is lacking.

        The encoders that a run kept on its way get none: each would cost as much as the final one.
        """
        stored = {saved: read_json(saved.result(self.name)) for saved in group}
        if not (wanted or any("robustness" in result for result in stored.values())):
            return
        record = tests.record(group[0].cfg.image_size)
        for saved, result in stored.items():
            if "robustness" in result and not is_same_record(result["code"]["robustness"], record):
                say(f"note: the corruptions or the pixel factors have changed since {saved.result(self.name)} got its "
                    "robustness, so that is taken out. --robustness measures it again")  # fmt: skip
                del result["robustness"], result["code"]["robustness"]
                set_aside(saved.result(self.name))
                write_json(saved.result(self.name), result)
        if wanted:
            lacking = [each for each in group if "robustness" not in stored[each] and not each.is_kept]
            todo = {each: stored[each] for each in lacking if self.may_work_on(each)}
            self._launch(self._add_robustness, todo, tests, record)

    def may_work_on(self, saved: SavedEncoder) -> bool:
        """A baseline, which nobody asked for, is scored only if that is cheap."""
        labelled, cfg = self.labelled, saved.cfg
        is_small = "small" in cfg.arch and cfg.image_size <= 64
        few_examples = len(labelled.train) + len(labelled.test) <= 100_000 and not labelled.stride
        return not saved.is_baseline or (is_small and few_examples and not self.probe.protocol.epochs)

    def features_file(self, saved: SavedEncoder) -> Path:
        return saved.result(self.name).with_suffix(".npz")

    def _launch(self, work: Callable[..., None], todo: Todo, *more: Any) -> None:
        """Call `work(device, todo, folder, *more)` in each process. After a kill, it is given the same folder."""
        if not todo:
            return
        paths = [saved.result(self.name).resolve() for saved in todo]
        for path in paths:  # a read-only folder is found out before the work
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        records = [record or read_json(path) for path, record in zip(paths, todo.values(), strict=True)]
        records = [record | {"code": record["code"]["trace"]} for record in records]  # the same after a new comment
        folder = cache_root() / "features" / digest((paths, records, self.args.precision, self.args.device))
        with locked(folder.with_suffix(".lock")):
            nproc = self.args.nproc or hardware.default_processes(self.args.device)
            processes.launch(work, (todo, folder, *more), nproc, self.args.device)
            shutil.rmtree(folder, ignore_errors=True)
            self._checkpoint(todo, folder).unlink(missing_ok=True)

    def _checkpoint(self, todo: Todo, folder: Path) -> Path:
        """It lies with the results, since a job that is requeued may get another node, with another cache."""
        return next(iter(todo)).result(self.name).with_name(f".probe-{folder.name}.checkpoint")

    def _splits(self, todo: Todo) -> tuple[Split, Split]:
        train, test = (
            open_split(self.labelled, each, next(iter(todo)).cfg) for each in (self.labelled.train, self.labelled.test)
        )
        return train, replace(test, setting=self.probe.test_setting)

    def _score(
        self,
        device: torch.device,
        todo: Todo,
        folder: Path,
        heads: list[dict],
        to_save: list[SavedEncoder],
        train_keys: np.ndarray,
    ) -> None:
        group, protocol, classes = list(todo), self.probe.protocol, self.labelled.classes
        train, test = self._splits(todo)
        frozen = freeze([Encoder(saved) for saved in group], device, self.args, train if protocol.refit_norms else None)
        if processes.rank() == 0:
            say(
                f"{self.labelled.name} ({self.labelled.layout}): {len(classes)} classes, {len(train):,} training and "
                f"{len(test):,} test examples; {len(group)} encoder(s), {protocol.name} probe, on "
                + hardware.describe(device)
            )
        features = encode(frozen, train, test, 0 if heads else protocol.cache_views, folder)
        features = replace(features, checkpoint=self._checkpoint(todo, folder))
        given = [as_head(state, device) for state in heads]
        for i, head, scores in self.probe.measure(protocol, features, given, self.args.checkpoint_seconds):
            saved = group[i]
            result = scores | self._own_head(saved, test, device)
            result |= {"n_train": len(train), "n_test": len(test), "epoch": saved.epoch}
            state = {key: value.cpu() for key, value in head.state_dict().items()}
            state |= {"classes": classes, "norms": frozen.norms[i], "short_side": test.framing.short_side}
            # So that stimuli which this head was fitted on are found.
            state["train_keys"] = torch.from_numpy(train_keys.view("int64"))
            processes.exit_if_orphaned()
            results.write(saved.result(self.name), result | todo[saved] | {"precision": frozen.precision}, state)
            if saved in to_save:
                features.save(i, self.features_file(saved), classes)

    def _own_head(self, saved: SavedEncoder, test: Split, device: torch.device) -> Result:
        """A supervised run's accuracy as it was trained: with its own head, and its own batch-norm statistics."""
        path, classes = saved.folder / "head.pt", self.labelled.classes
        if saved.weights != saved.folder / "backbone.pt" or not path.exists():
            return {}
        state = checkpoints.load(path)
        if sorted(state["classes"]) != classes:
            return {}
        order = [state["classes"].index(label) for label in classes]
        head = as_head({key: state[key][order] for key in ("weight", "bias")}, device)
        (features,) = freeze([Encoder(saved)], device, self.args).features(test)
        return {"own_head": accuracy(head, features.numpy(), test.labels)["top1"]}

    def _sharp_heads(self, todo: Todo) -> list[dict[str, Any]]:
        """Blurred test images need no new heads, if every encoder has its head for sharp ones."""
        protocol = self.probe.protocol
        if not protocol.test_blur:
            return []
        name = self.name.removesuffix(f"-blur{protocol.test_blur}")
        sharp = replace(self.probe, protocol=replace(protocol, test_blur=0), test_setting=None)
        for saved, record in todo.items():
            stored = read_json(saved.result(name)) if saved.result(name).exists() else {}
            wanted = results.stamp(saved, record["task"], sharp.protocol)
            if results.changed_inputs(stored, wanted) or not sharp.is_same_code(stored["code"], saved.cfg):
                return []
        return [results.read_head(saved, name) for saved in todo]

    def _as_probed(self, todo: Todo, device: torch.device) -> tuple[FrozenEncoders, list[torch.nn.Linear]]:
        """The encoders with the batch-norm statistics of their stored results, and those results' heads."""
        states = [results.read_head(saved, self.name) for saved in todo]
        encoders = [Encoder(saved, state) for saved, state in zip(todo, states, strict=True)]
        return freeze(encoders, device, self.args), [as_head(state, device).requires_grad_(False) for state in states]

    def _save_features(self, device: torch.device, todo: Todo, folder: Path) -> None:
        features = encode(self._as_probed(todo, device)[0], *self._splits(todo), 0, folder)
        for i, saved in list(enumerate(todo))[processes.rank() :: processes.world()]:
            features.save(i, self.features_file(saved), self.labelled.classes)

    def _add_robustness(self, device: torch.device, todo: Todo, _: Path, tests: Robustness, record: dict) -> None:
        measured = tests.measure(*self._as_probed(todo, device), self._splits(todo)[1])
        for (saved, result), robustness in zip(todo.items(), measured, strict=True):
            if processes.rank() == 0:
                code = result["code"] | {"robustness": record}
                write_json(saved.result(self.name), result | {"robustness": robustness, "code": code})
