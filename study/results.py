"""The run folders, read back. Only here are seeds gathered, and only those of runs that are alike."""

from functools import reduce
from operator import getitem
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from study.experiments import ORDERING, UNTRAINED, Condition, Experiment, Metric
from study.inputs import Inputs
from study.plan import Plan, PlannedRun, failure_file, read_plan, run_folder
from visual_curricula.machine.disk import read_json
from visual_curricula.machine.messages import UserError
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.identity import Trace, changed_parts, file_digest
from visual_curricula.runfolder.settings import Protocol, from_plain, plain

PROTOCOL_DEFAULTS = plain(Protocol(""))  # a setting that is newer than a score counts as having had its default
Log = list[dict[str, Any]]
Facts = dict[str, Any]  # what must agree for numbers to be averaged or compared


@dataclass(frozen=True)
class Run:
    name: str
    fault: str = ""  # why it gives no numbers: missing, unfinished, failed, damaged or other settings
    reason: str = ""  # of a fault, or of a failure in evaluation
    facts: Facts = field(default_factory=dict)
    log: Log = field(default_factory=list)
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
    folder, failure = run_folder(inputs.out, name), failure_file(inputs.out, name)
    checked = inputs.is_checked(name)
    reason = failure.read_text(errors="replace") if failure.exists() and not checked else ""
    if not runs.is_finished(folder):
        return Run(name, "failed" if reason else "unfinished" if runs.is_started(folder) else "missing", reason)
    try:
        saved, log = runs.read_config(folder), runs.read_log(folder)
        if changed := inputs.plan.runs[name].changed_in(saved):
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
class SeedValues:
    """One number from each seed of one condition."""

    by_seed: dict[int, float]
    runs: list[str]  # that gave them
    facts: Facts
    note: str  # what is lacking or doubtful

    @property
    def values(self) -> list[float]:
        return list(self.by_seed.values())


Measure = Callable[[Run, bool], tuple[float | str, Facts]]  # of a run or its untrained encoder: a number, or why none


def joined(*notes: str) -> str:
    return ", ".join(filter(None, notes))


@dataclass(frozen=True)
class Results:
    out: Path
    plan: Plan
    runs: dict[str, Run]

    def experiments(self, *parts: str) -> list[Experiment]:
        return [experiment for experiment in self.plan.experiments if experiment.part in parts]

    def gather(self, condition: Condition, measure: Measure) -> SeedValues:
        by_seed, names, all_facts, remarks = {}, [], [], Counter[str]()
        untrained = condition.role == UNTRAINED
        for name in condition.runs:
            run = self.runs[name]
            value, facts = (run.fault, {}) if run.fault else measure(run, untrained)
            if isinstance(value, str) or not math.isfinite(value):
                remarks[value if isinstance(value, str) else "not a number"] += 1
                continue
            by_seed[self.plan.runs[name].settings["seed"]] = float(value)
            names.append(name)
            remarks["unchecked"] += run.unchecked
            remarks["tested on training images"] += facts.pop("leaked", False)
            remarks["collapsed"] += run.collapsed and not untrained  # kept: leaving it out would flatter its mode
            all_facts.append(facts if untrained else run.facts | facts)
        if changed := differing(all_facts):
            return SeedValues({}, [], {}, f"not averaged: seeds differ in {', '.join(changed)}")
        note = ", ".join(f"{count} {what}" for what, count in remarks.items() if count)
        return SeedValues(by_seed, names, {key: value for facts in all_facts for key, value in facts.items()}, note)

    def by_condition(self, experiment: Experiment, measure: Measure) -> dict[str, SeedValues]:
        """Where the conditions are not alike, each says so: they will stand side by side."""
        found = {label: self.gather(condition, measure) for label, condition in experiment.conditions.items()}
        if changed := differing(each.facts for each in found.values()):
            for label, each in found.items():
                if each.values:
                    found[label] = replace(each, note=joined(f"conditions differ in {', '.join(changed)}", each.note))
        return found

    def scores(self, experiment: Experiment, metric: Metric, epoch: int | None = None) -> dict[str, SeedValues]:
        """Of the final encoders, or of those kept after `epoch`."""
        found = self.by_condition(experiment, lambda run, untrained: read_score(run, metric, 0 if untrained else epoch))
        if UNTRAINED not in found or not metric.is_accuracy or epoch is not None:
            return found
        # A run can fail to learn without collapsing, and then looks like a large effect of its mode.
        for label, each in found.items():
            if below := sum(value < found[UNTRAINED].by_seed.get(seed, 0) for seed, value in each.by_seed.items()):
                found[label] = replace(each, note=joined(each.note, f"{below} below untrained"))
        return found

    def from_logs(self, experiment: Experiment, measure: Callable[[Log], float | str]) -> dict[str, SeedValues]:
        found = self.by_condition(experiment, lambda run, _: (measure(run.log), {}))
        return {label: found[label] for label in experiment.trained}

    def planned(self, experiment: Experiment, label: str | None = None) -> PlannedRun:
        """The first run of a condition, by default of the first condition."""
        return self.plan.runs[experiment.conditions[label or experiment.trained[0]].runs[0]]

    def kept(self, experiment: Experiment) -> list[int]:
        """The epochs after which every condition has kept its encoder."""
        return sorted(set.intersection(*(set(self.planned(experiment, label).kept) for label in experiment.trained)))


def read_score(run: Run, metric: Metric, epoch: int | None) -> tuple[float | str, Facts]:
    name = metric.file_stem(epoch)
    if name not in run.scores:
        return "failed" if run.reason else "not scored", {}
    if name in run.outdated:
        return "scored with other weights", {}
    try:
        score = run.scores[name]
        value = reduce(getitem, metric.keys, score)
        facts = {"test data": score["task"]["fingerprint"], "protocol": PROTOCOL_DEFAULTS | score["protocol"]}
        facts |= {f"{part} in evaluation": score[part] for part in ("precision", "code") if part in score}
        facts["leaked"] = score.get("overlap", {}).get("leaked", False)
        return "undefined" if value is None else float(value), facts
    except (KeyError, TypeError, ValueError):
        return "damaged", {}


def read_results(out: Path) -> Results:
    inputs, versions = Inputs(out, read_plan(out)), Versions()
    return Results(out, inputs.plan, {name: read_run(inputs, versions, name) for name in inputs.plan.runs})
