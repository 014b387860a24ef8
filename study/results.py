"""The run folders, read back. Only here are seeds gathered, and only those of runs that are alike."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from study import grid, plan
from study.grid import UNTRAINED, Block
from study.inputs import Inputs
from study.plan import ORDERING, Plan
from study.sheets import Value
from study.stats import mean_and_error
from visual_curricula.machine.digests import file_digest
from visual_curricula.machine.disk import read_json
from visual_curricula.machine.messages import UserError
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.identity import Trace, changed_parts
from visual_curricula.runfolder.settings import Protocol, from_plain, plain

Facts = dict[str, Any]  # what must agree for numbers to be averaged or compared


@dataclass(frozen=True)
class Run:
    name: str
    fault: str = ""  # why it gives no numbers: missing, unfinished, failed, damaged or other settings
    reason: str = ""  # of a fault, or of a failure in evaluation
    facts: Facts = field(default_factory=dict)
    log: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[str, Any] = field(default_factory=dict)  # by file name; None for a damaged file
    unchecked: bool = False  # nothing shows that today's code and data would give its scores
    outdated: frozenset[str] = frozenset()  # scores of other weights than those that the folder holds now

    @property
    def collapsed(self) -> bool:
        return runs.is_collapsed(self.log)


def _score(path: Path) -> dict[str, Any] | None:
    try:
        score = read_json(path)
    except UserError:
        return None
    return score if isinstance(score, dict) else None


class Versions:
    """Numbers the versions of the code, so that traces which agree within their tolerance give equal facts."""

    def __init__(self) -> None:
        self.known: list[Trace] = []

    def of(self, trace: Trace, *parts: str) -> int:
        trace = {part: trace[part] for part in parts or trace}
        for number, known in enumerate(self.known):
            if known.keys() == trace.keys() and not changed_parts(known, trace):
                return number
        self.known.append(trace)
        return len(self.known) - 1


def outdated_scores(folder: Path, scores: dict[str, Any]) -> frozenset[str]:
    digests = {file_digest(path) for path in [folder / "backbone.pt", *folder.glob("encoders/*.pt")]}
    trained = {name: score for name, score in scores.items() if score and score.get("epoch")}
    return frozenset(name for name, score in trained.items() if score["encoder"] not in digests)


def read_run(inputs: Inputs, versions: Versions, name: str) -> Run:
    out, planned = inputs.out, inputs.plan
    folder, failure = plan.run_folder(out, name), plan.failure_file(out, name)
    checked = inputs.is_checked(name)
    reason = failure.read_text(errors="replace") if failure.exists() and not checked else ""
    if not runs.is_finished(folder):
        return Run(name, "failed" if reason else "unfinished" if runs.is_started(folder) else "missing", reason)
    try:
        saved, log = runs.read_config(folder), runs.read_log(folder)
        if changed := plan.unplanned(planned.runs[name], from_plain(saved)):
            return Run(name, "other settings", f"not the plan's {', '.join(changed)}")
        if len(log) != saved["epochs"]:
            return Run(name, "damaged", f"its log has {len(log)} of {saved['epochs']} epochs")
        facts = {
            key: value
            for key, value in plain(from_plain(saved)).items()
            if key in saved and key not in (*ORDERING, "seed")
        }
        facts |= {f"data ({part})": digest for part, digest in saved["data"]["fingerprint"].items()}
        facts["precision"] = saved["machine"]["precision"]
        if "code" in saved:  # the views differ between modes, so they are compared among one mode's seeds only
            facts["code"] = versions.of(saved["code"]["trace"], "encoder", "optimiser", "losses", "updates")
            facts[f"code of the views ({saved['mode']} {saved['schedule']})"] = versions.of(
                saved["code"]["trace"], "views"
            )
        scores = {path.stem: _score(path) for path in (folder / "eval").glob("*.json")}
        for score in scores.values():
            if score and "code" in score:
                score["code"] = versions.of(score["code"]["trace"])
        outdated = frozenset() if checked else outdated_scores(folder, scores)
    except (UserError, KeyError, TypeError) as error:
        return Run(name, "damaged", str(error))
    return Run(name, "", reason, facts, log, scores, not checked or "code" not in saved, outdated)


def differing(all_facts: Iterable[Facts]) -> list[str]:
    """A fact that only some have, such as the digest of a lighting that one mode never uses, is no difference."""
    seen: Facts = {}
    return sorted({key for facts in all_facts for key, value in facts.items() if seen.setdefault(key, value) != value})


@dataclass(frozen=True)
class Sample:
    """One number from each seed of one condition."""

    values: list[float]
    names: list[str]  # of the runs that gave them
    facts: Facts
    note: str  # what is lacking or doubtful

    def value(self, digits: int = 2) -> Value:
        if not self.values:
            return Value(None, note=self.note)
        return Value(*mean_and_error(self.values), len(self.values), digits, self.note)


Measure = Callable[[Run], tuple[float | str, Facts]]  # a number, or in words why there is none


@dataclass(frozen=True)
class Results:
    out: Path
    plan: Plan
    runs: dict[str, Run]

    def blocks(self, *parts: str) -> list[Block]:
        return [block for block in self.plan.blocks if block.part in parts]

    def arms(self, block: Block) -> list[str]:
        return list(self.plan.cells[block.id])

    def of(self, block: Block, arm: str) -> list[Run]:
        return [self.runs[name] for name in self.plan.cells[block.id][arm]]

    def sample(self, block: Block, arm: str, measure: Measure) -> Sample:
        values, names, all_facts, lacking = [], [], [], Counter[str]()
        for run in self.of(block, arm):
            value, facts = (run.fault, {}) if run.fault else measure(run)
            if isinstance(value, str) or not math.isfinite(value):
                lacking[value if isinstance(value, str) else "not a number"] += 1
                continue
            values.append(float(value))
            names.append(run.name)
            lacking["unchecked"] += run.unchecked
            lacking["tested on training images"] += facts.pop("leaked", False)
            lacking["collapsed"] += run.collapsed and arm != UNTRAINED  # kept: leaving it out would flatter its mode
            all_facts.append(facts if arm == UNTRAINED else run.facts | facts)
        if changed := differing(all_facts):
            return Sample([], [], {}, f"not averaged: seeds differ in {', '.join(changed)}")
        note = ", ".join(f"{count} {what}" for what, count in lacking.items() if count)
        return Sample(values, names, {key: value for facts in all_facts for key, value in facts.items()}, note)

    def samples(self, block: Block, measure: Callable[[str], Measure]) -> dict[str, Sample]:
        """For each arm. Where the arms are not alike, each says so: they will stand side by side."""
        found = {arm: self.sample(block, arm, measure(arm)) for arm in self.arms(block)}
        if changed := differing(sample.facts for sample in found.values()):
            warning = f"conditions differ in {', '.join(changed)}"
            for arm, sample in found.items():
                if sample.values:
                    found[arm] = replace(sample, note=", ".join(filter(None, [warning, sample.note])))
        return found

    def scores(self, block: Block, task: str, k: str | None = None, epoch: int | None = None) -> dict[str, Sample]:
        """Top-1 accuracy, shape bias, or retrieval at `k`; of the final encoder or that after `epoch`."""

        def measure(arm: str) -> Measure:
            name = plan.score_name(self.plan.study, task, 0 if arm == UNTRAINED else epoch)
            return lambda run: read_score(run, name, "shape_bias" if task == grid.SHAPE else "top1", k)

        found = self.samples(block, measure)
        if UNTRAINED not in found or task == grid.SHAPE or epoch is not None:
            return found
        # A run can fail to learn without collapsing, and then looks like a large effect of its mode.
        untrained = self.by_seed(found[UNTRAINED])
        for arm, sample in found.items():
            if below := sum(value < untrained.get(seed, 0) for seed, value in self.by_seed(sample).items()):
                found[arm] = replace(sample, note=", ".join(filter(None, [sample.note, f"{below} below untrained"])))
        return found

    def by_seed(self, sample: Sample) -> dict[int, float]:
        seeds = [self.plan.runs[name].settings["seed"] for name in sample.names]
        return dict(zip(seeds, sample.values, strict=True))

    def from_logs(self, block: Block, measure: Callable[[list[dict[str, Any]]], float | str]) -> dict[str, Sample]:
        found = self.samples(block, lambda _: lambda run: (measure(run.log), {}))
        return {arm: sample for arm, sample in found.items() if arm != UNTRAINED}

    def settings(self, block: Block) -> dict[str, Any]:
        return self.plan.runs[self.plan.cells[block.id][self.arms(block)[0]][0]].settings

    def kept(self, block: Block) -> list[int]:
        """The epochs after which every run of the block has kept its encoder."""
        names = [name for arm, names in self.plan.cells[block.id].items() if arm != UNTRAINED for name in names]
        return sorted(set.intersection(*(set(self.plan.runs[name].kept) for name in names)))


def read_score(run: Run, name: str, key: str, k: str | None) -> tuple[float | str, Facts]:
    if name not in run.scores:
        return "failed" if run.reason else "not scored", {}
    if name in run.outdated:
        return "scored with other weights", {}
    try:
        score = run.scores[name]
        value = score["retrieval"][k] if k else score[key]
        protocol = json.loads(json.dumps(asdict(Protocol("")))) | score["protocol"]
        facts = {"test data": score["task"]["fingerprint"], "protocol": protocol}
        facts |= {f"{part} in evaluation": score[part] for part in ("precision", "code") if part in score}
        facts["leaked"] = score.get("overlap", {}).get("leaked", False)
        return "undefined" if value is None else float(value), facts
    except (KeyError, TypeError, ValueError):
        return "damaged", {}


def read(out: Path) -> Results:
    planned = plan.load(out)
    inputs, versions = Inputs(out, planned), Versions()
    return Results(out, planned, {name: read_run(inputs, versions, name) for name in planned.runs})
