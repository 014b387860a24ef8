"""The figures made of runs: scores, curves, and what each model was measured to have seen."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any

from curricula import Setting
from study.experiments import UNTRAINED, Experiment, Metric
from study.report import charts, wording
from study.report.charts import Dots, Figure, Line, Panel
from study.report.tables import mean_of
from study.results import Results, SeedValues
from visual_curricula.views.factors import pixel_factors

Reading = Callable[[dict[str, Any]], float]  # of one line of a log
GROUP_NUMBERS = {"g0": 0, "g1": 1, "g2": 2, "adult": 3}
MOST_POINTS = 200  # of a curve; longer ones are averaged in stretches
# The factors that choose frames. Those that change pixels bring their own measures.
SEEN: dict[str, tuple[str, Reading]] = {
    "speed": ("Spacing of the frames drawn", itemgetter("spacing")),
    "lightings": ("Lightings drawn", lambda line: sum(share > 0 for share in line["lightings"].values())),
    "half": ("Mean edge ratio drawn", itemgetter("edge_ratio")),
    "people": (
        "Age group drawn (0 to 2; adults 3)",
        lambda line: sum(GROUP_NUMBERS.get(group, 1.5) * share for group, share in line["subsets"].items()),
    ),
}


def dot_groups(scores: dict[str, SeedValues], prefix: str = "") -> list[Dots]:
    return [Dots(prefix + label, each.values, wording.style(label), each.note) for label, each in scores.items()]


def _labelled(label: str, notes: Sequence[str]) -> str:
    note = next(filter(None, notes), "")
    return f"{label} ({note})" if note else label


def scores_panel(results: Results, experiment: Experiment, metric: Metric) -> Panel:
    """The untrained encoder is given in words: on the axis it would squeeze the modes together."""
    scores, x_label = results.scores(experiment, metric), "Mode"
    if untrained := mean_of(scores.pop(UNTRAINED, None), 1):
        x_label = f"Mode (untrained: {untrained.number() or untrained.note})"
    return charts.dots(wording.title(experiment), x_label, f"{metric.title} (%)", dot_groups(scores))


def scores_figure(
    results: Results, name: str, title: str, experiments: Sequence[Experiment], names: Sequence[str]
) -> Figure:
    panels = [
        scores_panel(results, experiment, metric)
        for experiment in experiments
        for metric in results.plan.metrics_named(each for each in names if each in experiment.metrics)
    ]
    notes = [wording.DOTS, "Each panel has its own scale.", *wording.caveats(results.plan, experiments, names)]
    return Figure(name, title, panels, notes)


def log_panel(results: Results, experiment: Experiment, y_label: str, reading: Reading) -> Panel:
    """Each mode's mean over its seeds, by epoch."""
    series = []
    for label, each in results.from_logs(experiment, len).items():
        logs = [results.runs[name].log for name in each.runs]
        means = [fmean(map(reading, lines)) for lines in zip(*logs, strict=True)]
        stretch = -(-len(means) // MOST_POINTS) or 1
        points = [(i + 1.0, fmean(means[i : i + stretch])) for i in range(0, len(means), stretch)]
        series.append(Line(_labelled(label, [each.note]), points, wording.style(label)))
    return charts.lines(wording.title(experiment), "Epoch", y_label, sorted(series, key=lambda line: line.style))


def loss_panel(results: Results, experiment: Experiment) -> Panel:
    return log_panel(results, experiment, "Training loss", lambda line: line["loss"])


def learning_panel(results: Results, experiment: Experiment, metric: Metric) -> Panel:
    final = results.scores(experiment, metric)
    along = {epoch: results.scores(experiment, metric, epoch=epoch) for epoch in results.kept(experiment)}
    along[results.planned(experiment).settings["epochs"]] = final
    series = []
    for label in experiment.trained:
        scores = ({0: final[UNTRAINED]} if UNTRAINED in final else {}) | {e: found[label] for e, found in along.items()}
        points = [(epoch, fmean(each.values)) for epoch, each in scores.items() if each.values]
        seeds = [(epoch, value) for epoch, each in scores.items() for value in each.values]
        label = _labelled(label, [each.note for each in reversed(scores.values())])
        series.append(Line(label, points, wording.style(label), seeds))
    series.sort(key=lambda line: line.style)
    return charts.lines(wording.title(experiment), "Epochs trained", f"{metric.title} (%)", series)


def seen_panels(results: Results, experiment: Experiment) -> list[Panel]:
    """The measure of each factor that the curriculum sets."""
    changed = {name for label in experiment.trained for name in results.planned(experiment, label).factors}
    if "subset" in changed:
        changed.add("people" if "age" in experiment.curriculum.split("+") else "half")
    readings = [SEEN[name] for name in SEEN if name in changed]
    for factor in pixel_factors(Setting):
        if factor.name in changed:
            measure = factor.measure.__name__
            readings.append((measure.replace("_", " ").capitalize(), itemgetter(measure)))
    return [log_panel(results, experiment, *reading) for reading in readings]


def curve_figures(results: Results, experiments: Sequence[Experiment]) -> list[Figure]:
    stand_ins = wording.caveats(results.plan, experiments, [])
    seen = [panel for experiment in experiments for panel in seen_panels(results, experiment)]
    about_seen = (
        "Read from the logs, which measure the batches that the model was given: the mean difference of neighbouring "
        "pixels for blur, the common spacing of the frames for movement, and the lightings, edge ratios and people "
        "drawn. Under shuffled an epoch "
        "mixes the settings. The random order counts as 1.5."
    )
    about_loss = (
        "Means over the seeds. Each loss is on the data of its own epoch, so a lower one is not a better model."
    )
    figures = [
        Figure("seen", "What each model saw", seen, [about_seen, *stand_ins]),
        Figure(
            "loss",
            "Training loss",
            [loss_panel(results, experiment) for experiment in experiments],
            [about_loss, *stand_ins],
            True,
        ),
    ]
    if curved := [experiment for experiment in experiments if results.kept(experiment)]:
        names = ["toybox" if "toybox" in experiment.metrics else "toybox-category" for experiment in curved]
        panels = [
            learning_panel(results, experiment, results.plan.metrics[name])
            for experiment, name in zip(curved, names, strict=True)
        ]
        notes = ["Linear probes on the encoders kept along the way. Lines join means; a dot is a seed."]
        notes += wording.caveats(results.plan, curved, list(dict.fromkeys(names)))
        figures.append(Figure("learning", "Learning curves", panels, notes, True))
    return figures
