"""Runs that were started by hand, grouped into experiments by the settings in which they differ."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import curricula
from study.experiments import (
    DIET,
    ENCODER,
    ORDINARY,
    OWN,
    UNTRAINED,
    Condition,
    Experiment,
    Metric,
    Study,
    dataset_name,
)
from study.metrics import further_metrics, stimulus_metrics
from study.plan import Plan, PlannedRun, factors_set
from study.results import Results, Run, Versions, flattened, read_run, read_score
from visual_curricula.machine.messages import UserError, say
from visual_curricula.runfolder import runs
from visual_curricula.runfolder.settings import plain

# These name a run's group or seed, follow from the data, or change nothing that is learned.
NEVER_VARIED = ("learner", "preset", "curriculum", "mode", "seed", "lightings", "classes", "save_every")
# A curriculum that blurs switches this off, so it does not part such a run from its baseline.
RANDOM_BLUR = "augment.blur_p"


@dataclass(frozen=True)
class FoundRun:
    planned: PlannedRun
    run: Run

    @property
    def settings(self) -> dict[str, Any]:
        settings = flattened(self.planned.settings | {"pattern": self.planned.values["pattern"]})
        return {name: value for name, value in settings.items() if name not in NEVER_VARIED}


def run_folders(out: Path) -> list[Path]:
    return sorted(path.parent for path in out.glob("[!.]*/config.json"))


def find_run(folder: Path, versions: Versions) -> FoundRun:
    saved, cfg = runs.read_config(folder), runs.settings_of(folder)
    try:
        factors, kept = factors_set(cfg), sorted(curricula.kept_epochs(cfg))
        edited = curricula.schedule_digest(cfg) != saved.get("schedule")
    except UserError:  # today's code lacks its curriculum
        factors, kept, edited = [], [], True
    values = {"data": saved["data"]["path"], "pattern": saved["data"].get("pattern")}
    planned = PlannedRun(values, plain(cfg), saved.get("schedule", ""), kept, factors)
    run = read_run(folder, planned, versions)
    return FoundRun(planned, replace(run, unchecked=edited or "code" not in saved))


def metrics_of(found: list[FoundRun]) -> dict[str, Metric]:
    """Every number that the runs' results hold. The first is the clean accuracy that the most runs have."""
    stems = [stem for each in found for stem in each.run.scores if not re.search(r"-(untrained|epoch-\d+)$", stem)]
    possible: dict[str, Metric] = {}
    for stem in sorted(set(stems), key=lambda stem: (-stems.count(stem), stem)):
        possible[stem] = clean = Metric(stem, stem)
        further = further_metrics(clean, robustness=True)
        for word, metric in stimulus_metrics(stem, {}).items():
            further[word] = replace(metric, title=f"{stem}, {metric.title.lower()}")
        possible |= {f"{stem}:{word}": metric for word, metric in further.items()}
    measured = [
        name
        for name, metric in possible.items()
        if any(not isinstance(read_score(each.run, metric, None)[0], str) for each in found)
    ]
    return {name: possible[name] for name in sorted(measured, key=lambda name: ":" in name)}


def varied_among(found: list[FoundRun]) -> list[str]:
    first, *others = [each.settings for each in found] or [{}]
    return [name for name in first if any(other.get(name) != first[name] for other in others)]


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(as_text, value)) or "none"
    return f"{value:.12g}" if isinstance(value, float) else "none" if value is None else str(value)


def conditions_of(ordinary: list[FoundRun], dieted: list[FoundRun]) -> dict[str, Condition]:
    within = {*varied_among(ordinary), *varied_among(dieted)}
    names = [name for name in varied_among(ordinary + dieted) if name in within or name not in (*DIET, RANDOM_BLUR)]
    by_label: dict[str, Condition] = {}
    taken: dict[tuple[str, int], str] = {}

    def add(role: str, each: FoundRun, flags: list[str]) -> None:
        condition = Condition(role, {}, {name: as_text(each.settings.get(name)) for name in flags})
        first = taken.setdefault((condition.label, each.planned.settings["seed"]), each.run.name)
        if first == each.run.name:
            by_label.setdefault(condition.label, condition).runs.append(first)
        elif role != UNTRAINED:
            say(f"note: {each.run.name} has the settings and the seed of {first}, so it is left out")

    def scored_first(group: list[FoundRun]) -> list[FoundRun]:
        return sorted(group, key=lambda each: not each.run.scores)

    for each in scored_first(ordinary):
        add(ORDINARY, each, [name for name in names if name not in DIET])
    for each in scored_first(dieted):
        add(each.planned.settings["mode"], each, names)
    for each in ordinary + dieted:
        if any(stem.endswith("-untrained") for stem in each.run.scores):
            add(UNTRAINED, each, [name for name in names if name in ENCODER])
    return by_label


def read_runs(out: Path) -> Results:
    """One experiment for each dataset, preset, learner and curriculum, with the runs of no curriculum as baselines."""
    versions, groups = Versions(), defaultdict[tuple, dict[str, list[FoundRun]]](lambda: defaultdict(list))
    found = [find_run(folder, versions) for folder in run_folders(out) if not runs.is_dry(folder)]
    if not found:
        raise UserError(f"{out} holds only dry runs: train them without --dry-run")
    for each in found:
        settings = each.planned.settings
        groups[each.planned.values["data"], settings["preset"], settings["learner"]][settings["curriculum"]].append(
            each
        )

    experiments = []
    for (data, preset, learner), by_curriculum in groups.items():
        ordinary = by_curriculum.pop("none", [])
        words = [dataset_name(data) if data else "house", preset]
        if any(other and data and other != data and dataset_name(other) == words[0] for other, _, _ in groups):
            words[0] = data
        variant = " ".join(word for i, word in enumerate(words) if len({key[i] for key in groups}) > 1)
        for curriculum, dieted in (by_curriculum or {"none": []}).items():
            conditions, names = conditions_of(ordinary, dieted), list(metrics_of(ordinary + dieted))
            experiments.append(Experiment(OWN, learner, curriculum, data or "house", conditions, names, variant))
    presets = ", ".join(dict.fromkeys(preset for _, preset, _ in groups))
    study = Study(presets, {data: data for data, _, _ in groups if data})
    plan = Plan(study, experiments, metrics_of(found), {each.run.name: each.planned for each in found}, [])
    return Results(out, plan, {each.run.name: each.run for each in found}, by_hand=True)
