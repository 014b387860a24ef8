"""The run folders, read back. Only here are seeds gathered, and only those of runs that are alike."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from study.experiments import DIET, ENCODER, ORDERING, UNTRAINED, Condition, Experiment, Metric
from study.inputs import Inputs
from study.plan import Plan, PlannedRun, failure_file, read_plan, run_folder
from visual_curricula.machine.digests import file_digest
from visual_curricula.machine.disk import read_json
from visual_curricula.machine.messages import UserError
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.identity import Trace, changed_parts
from visual_curricula.runfolder.settings import differences, from_plain, plain, whole_protocol

LEARNER_PARTS = ("encoder", "optimiser", "losses", "updates")  # of a trace; the others depend on the diet
DIET_FACTS = ("schedule", "code of the diet")  # these must agree among the seeds of one condition only
# Two conditions that are meant to differ in one of these read other frames, or the same frames otherwise.
READING = (
    *("data", "pattern", "poses", "pose_offset", "pose_tolerance", "ages", "scores", "hold_out", "preset", "rotate"),
    *("frame_size", "fps", "source_fps", "cache_encoding", "house_steps"),
)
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


def read_run(folder: Path, planned: PlannedRun, versions: Versions, checked: bool = False, reason: str = "") -> Run:
    """`reason` is why its job failed, if it did."""
    name = folder.name
    if not runs.is_finished(folder):
        return Run(name, "failed" if reason else "unfinished" if runs.is_started(folder) else "missing", reason)
    try:
        saved, log = runs.read_config(folder), runs.read_log(folder)
        if changed := planned.changed_in(saved):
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
        facts["schedule"] = saved.get("schedule")
        if "code" in saved:
            trace = saved["code"]["trace"]
            facts["code"] = versions.of(trace, *LEARNER_PARTS)
            facts["code of the diet"] = versions.of(trace, *(part for part in trace if part not in LEARNER_PARTS))
        scores = {path.stem: _score(path) for path in (folder / "eval").glob("*.json")}
        for score in scores.values():
            if score and "code" in score:
                if tests := score["code"].get("robustness"):
                    score["robustness code"] = tests["factors"], versions.of({"views": tests["views"]})
                score["code"] = versions.of(score["code"]["trace"]), score["code"].get("script")
        outdated = frozenset() if checked else outdated_scores(folder, scores)
    except (UserError, KeyError, TypeError) as error:
        return Run(name, "damaged", str(error))
    return Run(name, "", reason, facts, log, scores, (not checked and not reason) or "code" not in saved, outdated)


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
    recipe: dict[str, Any] = field(default_factory=dict)  # as planned

    @property
    def values(self) -> list[float]:
        return list(self.by_seed.values())


def unlike(first: SeedValues, second: SeedValues) -> list[str]:
    """The facts in which two conditions differ, other than those that follow from how they were meant to differ."""
    if not (changed := differing([first.facts, second.facts])):
        return []
    meant = {name for name in first.recipe | second.recipe if first.recipe.get(name) != second.recipe.get(name)}
    meant -= {"seed", *ORDERING}
    explained = set(meant)
    if meant - {*DIET, *READING}:
        explained |= {"code", "bn_groups"}  # a trace shows the settings as well as the code
    if meant & {"batch_size", *READING}:
        explained |= {"code", "steps_per_epoch"}
    if meant & {*READING}:
        explained |= {"classes", "rotate", "cache_encoding", *(name for name in changed if name.startswith("data ("))}
    if meant & {*ENCODER}:
        explained |= {"test data", "protocol", "code in evaluation", "code of the corruptions"}
    return [name for name in changed if name not in explained]


Measure = Callable[[Run, bool], tuple[float | str, Facts]]  # of a run or its untrained encoder: a number, or why none


def flattened(settings: dict[str, Any]) -> dict[str, Any]:
    """With each part of the augmentation as a setting of its own, such as augment.blur_p."""
    others = {name: value for name, value in settings.items() if name != "augment"}
    return others | {f"augment.{part}": value for part, value in settings["augment"].items()}


def joined(*notes: str) -> str:
    return ", ".join(filter(None, notes))


@dataclass(frozen=True)
class Results:
    out: Path
    plan: Plan
    runs: dict[str, Run]
    by_hand: bool = False

    def experiments(self, *parts: str) -> list[Experiment]:
        return [experiment for experiment in self.plan.experiments if experiment.part in parts]

    def primary(self, experiment: Experiment) -> Metric | None:
        name = self.plan.study.primary or next(iter(experiment.metrics), "")
        return self.plan.metrics[name] if name in experiment.metrics else None

    def side_effects(self, experiment: Experiment, pair: tuple[str, str]) -> dict[str, tuple[Any, Any]]:
        """The settings, with both values, in which two conditions differ beyond their diet and the varied flags."""
        conditions = [experiment.conditions[label] for label in pair]
        varied = {flag for flag, _ in conditions[0].varied.items() ^ conditions[1].varied.items()}
        sides = []
        for name in (condition.runs[0] for condition in conditions):
            planned = self.plan.runs[name].settings
            settings = {setting: self.runs[name].facts.get(setting, value) for setting, value in planned.items()}
            if any(flag.startswith("aug_") for flag in varied):
                settings["augment"] = {}
            sides.append(flattened(settings))
        ignored = {"seed", "classes", *varied, *DIET, *ORDERING}
        names = [
            name for name in differences(*sides) if name not in ignored and None not in (sides[0][name], sides[1][name])
        ]
        return {name: (sides[0][name], sides[1][name]) for name in names}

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
        shared = {key: value for facts in all_facts for key, value in facts.items() if key not in DIET_FACTS}
        return SeedValues(by_seed, names, shared, note, self.plan.runs[names[0]].recipe if names else {})

    def by_condition(self, experiment: Experiment, measure: Measure) -> dict[str, SeedValues]:
        """Where the conditions are not alike, each says so: they will stand side by side."""
        found = {label: self.gather(condition, measure) for label, condition in experiment.conditions.items()}
        if changed := sorted({name for pair in combinations(found.values(), 2) for name in unlike(*pair)}):
            for label, each in found.items():
                if each.values:
                    found[label] = replace(each, note=joined(f"conditions differ in {', '.join(changed)}", each.note))
        return found

    def scores(self, experiment: Experiment, metric: Metric, epoch: int | None = None) -> dict[str, SeedValues]:
        """Of the final encoders, or of those kept after `epoch`."""
        found = self.by_condition(experiment, lambda run, untrained: read_score(run, metric, 0 if untrained else epoch))
        if not metric.is_clean_accuracy or epoch is not None:
            return found
        # A run can fail to learn without collapsing, and then looks like a large effect of its mode.
        for label, each in found.items():
            untrained = found[start].by_seed if (start := experiment.counterpart(label, UNTRAINED)) else {}
            if below := sum(value < untrained.get(seed, 0) for seed, value in each.by_seed.items()):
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


def number_at(value: Any, keys: Sequence[Any]) -> float | None:
    """Follow the keys. None leads through every entry; that and a list at the end give the mean."""
    if value is None:
        return None
    if not keys:
        return fmean(value) if isinstance(value, list) else float(value)
    if keys[0] is None:
        return fmean(number_at(each, keys[1:]) for each in value.values())  # type: ignore[misc]
    return number_at(value[keys[0]], keys[1:])


def read_score(run: Run, metric: Metric, epoch: int | None) -> tuple[float | str, Facts]:
    name = metric.file_stem(epoch)
    if name not in run.scores:
        return "failed" if run.reason else "not scored", {}
    if name in run.outdated:
        return "scored with other weights", {}
    try:
        score = run.scores[name]
        if metric.keys[0] not in score:
            return "failed" if run.reason else "not scored", {}
        value = number_at(score, metric.keys)
        facts = {"test data": score["task"]["fingerprint"], "protocol": whole_protocol(score["protocol"])}
        facts |= {f"{part} in evaluation": score[part] for part in ("precision", "code") if part in score}
        if metric.keys[0] == "robustness":
            facts["code of the corruptions"] = score.get("robustness code")
        facts["leaked"] = score.get("overlap", {}).get("leaked", False)
        return "undefined" if value is None else metric.scale * value, facts
    except (KeyError, TypeError, ValueError):
        return "damaged", {}


def read_results(out: Path) -> Results:
    plan = read_plan(out)
    inputs, versions, found = Inputs(out, plan), Versions(), {}
    for name, planned in plan.runs.items():
        checked, failure = inputs.is_checked(name), failure_file(out, name)
        reason = failure.read_text(errors="replace") if failure.exists() and not checked else ""
        found[name] = read_run(run_folder(out, name), planned, versions, checked, reason)
    return Results(out, plan, found)
