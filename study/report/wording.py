"""What the report calls things, and what it says where our data or scale are not the papers'."""

from collections.abc import Sequence

from study.experiments import UNTRAINED, Experiment, Study
from study.papers import DATASETS
from study.plan import Plan

LEARNERS = {
    "moco": "MoCo",
    "temp-moco": "Temp-MoCo",
    "ess": "ESS",
    "byol": "BYOL",
    "videomae": "VideoMAE",
    "jepa-tt": "JEPA-TT",
    "simclr-tt": "SimCLR-TT",
}
ENDS = {
    "blur": ("blurred", "clear"),
    "movement": ("slow", "fast"),
    "lighting": ("default", "all"),
    "complexity": ("simple", "complex"),
    "age": ("g0", "g2"),
}
STYLES = ("dev", "anti", "early", "late", "shuffled", "random", "adult", UNTRAINED)  # each keeps its colour
DESIGNED = "The differences among the house's people were put in by design, so they say nothing about real infants."
SEEDS = "Mean ± standard error, with the number of seeds in brackets."
DOTS = "A dot is a seed; the bars mark the mean and its standard error."


def style(role: str) -> int:
    role = "adult" if role == "adult-first" else role
    return STYLES.index(role) if role in STYLES else 0


def learner(experiment: Experiment) -> str:
    return LEARNERS.get(experiment.learner, experiment.learner)


def mode(experiment: Experiment, label: str) -> str:
    if label in ("early", "late") and experiment.curriculum in ENDS:
        return f"{label} ({ENDS[experiment.curriculum][label == 'late']})"
    return label


def title(experiment: Experiment) -> str:
    words = (learner(experiment), experiment.curriculum, experiment.variant)
    return ", ".join(word for word in words if word not in ("", "none"))


def metric_names(experiments: Sequence[Experiment]) -> list[str]:
    return list(dict.fromkeys(name for experiment in experiments for name in experiment.metrics))


def stand_in(study: Study, *datasets: str) -> list[str]:
    lacking = [DATASETS[name] for name in dict.fromkeys(datasets) if name not in study.data]
    notes = [f"The built-in house stands in for {' and '.join(lacking)}."] if lacking else []
    return [*notes, DESIGNED] if DATASETS["homeview"] in lacking else notes


def caveats(
    plan: Plan, experiments: Sequence[Experiment], names: Sequence[str] | None = None, paper: bool = False
) -> list[str]:
    """What stands in for what. With `paper`, also how far the paper's columns can be compared with ours."""
    study, metrics = (
        plan.study,
        [plan.metrics[name] for name in (metric_names(experiments) if names is None else names)],
    )
    notes = stand_in(study, *(experiment.data for experiment in experiments))
    if replaced := [f"“{metric.title}” for {metric.stands_in_for}" for metric in metrics if metric.stands_in_for]:
        notes.append(f"Stand-ins for the test data: {'; '.join(replaced)}.")
    if not paper:
        return notes
    possible = {
        "data": notes,
        f"scale (the {study.preset} preset)": study.preset != "paper",
        f"flags ({'; '.join(study.flags)})": study.flags,
    }
    if changes := [change for change, holds in possible.items() if holds]:
        ours = f"Ours differ in {' and '.join(changes)}, so the two cannot be compared in size."
    else:
        ours = "Ours use its recipe on the folders given, whose content is not checked against the paper's data."
    return [*notes, f"The paper's columns are its own figures. {ours}"]
