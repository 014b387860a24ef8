"""The report's sections on experiments of one's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from study.comparisons import Comparison
from study.experiments import ORDINARY, OWN, Condition, Experiment, Metric
from study.report import charts, wording
from study.report.charts import Figure, Interval, Panel
from study.report.figures import seeds_line
from study.report.score_tables import comparisons_table, scores_table, verdict_cell
from study.report.tables import Cell, Table, mean_of
from study.results import Results, SeedValues


def pair_text(first: Condition, second: Condition) -> str:
    """Short enough for a figure: the varied flags that both conditions share are named once, at the end."""
    shared = dict(each for each in first.varied.items() if each in second.varied.items())
    sides = [
        replace(side, varied={flag: text for flag, text in side.varied.items() if flag not in shared}).label
        for side in (first, second)
    ]
    return " − ".join(sides) + "".join(f" ({flag.replace('_', '-')} {text})" for flag, text in shared.items())


def interval_of(one: Comparison, label: str) -> Interval:
    test = one.judgement.test if one.judgement else None
    return Interval(label, one.verdict, (test.difference, *test.interval()) if test else None)


def differences_figure(name: str, title: str, comparisons: Sequence[Comparison], margin: float) -> Figure:
    groups: dict[tuple[str, str], list[Interval]] = {}
    for one in comparisons:
        interval = interval_of(one, pair_text(*(one.experiment.conditions[label] for label in one.pair)))
        groups.setdefault((wording.title(one.experiment), one.metric.title), []).append(interval)
    panels = [
        charts.intervals(runs, f"{metric}: difference in points", rows, margin)
        for (runs, metric), rows in groups.items()
    ]
    notes = [
        f"Each difference with its 95% interval. The shaded band is the margin of {wording.margin_text(margin)}. "
        "A verdict is corrected for the other comparisons in its panel, so an interval that just misses 0 "
        "may still be undecided.",
        wording.INTERVALS,
    ]
    return Figure(name, title, panels, notes)


def controls_of(experiment: Experiment) -> Iterator[tuple[str, str, str]]:
    """The labels of dev, of a control with its content in no order, and of ordinary training. One may be empty."""
    for control, condition in experiment.conditions.items():
        if condition.role in ("mixed", "shuffled"):
            dev, ordinary = (experiment.counterpart(control, role) or "" for role in ("dev", ORDINARY))
            yield dev, control, ordinary


def order_and_content_figure(results: Results, found: Sequence[Comparison], margin: float) -> Figure:
    """For the primary score, that test's corrupted images, and the measures of shape."""
    groups: dict[tuple[int, str], list[Interval]] = {}
    for one in sorted(found, key=lambda one: not one.metric.is_accuracy):
        primary, metric = results.primary(one.experiment), one.metric
        is_corrupted = primary and metric.result == primary.result and "mean" in metric.keys
        if metric.is_accuracy and metric != primary and not is_corrupted:
            continue
        for dev, control, ordinary in controls_of(one.experiment):
            if one.pair in (steps := [(dev, control), (control, ordinary)]):
                pair = pair_text(*(one.experiment.conditions[label] for label in one.pair))
                label = f"{wording.title(one.experiment)}: {pair}"
                groups.setdefault((steps.index(one.pair), metric.title), []).append(interval_of(one, label))
    panels = [
        charts.intervals(f"{('Order', 'Content')[step]}: {metric}", "Difference in points", rows, margin)
        for (step, metric), rows in sorted(groups.items(), key=lambda item: item[0][0])
    ]
    notes = [
        "Order is dev less a control that has its content in no order, and content is that control less ordinary "
        f"training. Each difference has its 95% interval, and the shaded band is {wording.margin_text(margin)}. "
        "A verdict is corrected for its experiment's other comparisons, so an interval that misses 0 may still be "
        "undecided. All but the primary score are exploratory."
    ]
    return Figure("order-or-content", "Order or content?", panels, notes)


def order_and_content_table(results: Results, experiments: Sequence[Experiment], found: Sequence[Comparison]) -> Table:
    rows: list[list[Cell]] = []
    for experiment in experiments:
        verdicts = {(one.metric.title, one.pair): verdict_cell(one) for one in found if one.experiment is experiment}
        for metric in results.plan.metrics_named(experiment.metrics):
            scores = results.scores(experiment, metric)
            for dev, control, ordinary in controls_of(experiment):
                order, content = (verdicts.get((metric.title, pair)) for pair in ((dev, control), (control, ordinary)))
                means = [mean_of(scores.get(label)) for label in (dev, control, ordinary)]
                rows.append([wording.title(experiment), metric.title, order, content, control, *means])
    header = ["Runs", "Metric", "Order", "Content", "Control", "dev (%)", "Control (%)", "Ordinary (%)"]
    notes = [
        "The control has dev's content in no order. Order is dev less the control, and content is the control less "
        f"ordinary training, in points. {wording.SEEDS} † marks runs with a note: see the comparisons. "
        "All but the primary score are exploratory."
    ]
    return Table("order-and-content", "Order against content", header, rows, notes, labels=2)


def sweep_positions(flag: str, texts: list[str]) -> dict[str, float]:
    """A window lies at its onset. Other values are evenly spaced, in rising order if they are numbers."""
    try:
        numbers = {text: [float(word) for word in text.split()] for text in texts}
    except ValueError:
        return {text: i for i, text in enumerate(texts)}
    if flag == "window" and len({each[0] for each in numbers.values()}) == len(texts):
        return {text: each[0] for text, each in numbers.items()}
    return {text: i for i, text in enumerate(sorted(texts, key=numbers.__getitem__))}


def sweep_panel(results: Results, experiment: Experiment, metric: Metric, flag: str) -> Panel:
    scores, conditions = results.scores(experiment, metric), experiment.conditions
    swept = {label: conditions[label] for label in experiment.trained if flag in conditions[label].varied}
    positions = sweep_positions(flag, list(dict.fromkeys(each.varied[flag] for each in swept.values())))
    curves: dict[str, dict[float, SeedValues]] = {}
    has_dots = {}
    for label in experiment.trained:
        condition = conditions[label]
        others = replace(condition, varied={name: text for name, text in condition.varied.items() if name != flag})
        # A condition that the flag does not touch is a level line.
        places = [positions[condition.varied[flag]]] if label in swept else positions.values()
        curves.setdefault(others.label, {}).update(dict.fromkeys(places, scores[label]))
        has_dots[others.label] = label in swept
    styles = wording.styles(list(curves))
    series = [seeds_line(label, along, styles[label], dots=has_dots[label]) for label, along in curves.items()]
    x_label = "Window, as shares of the run" if flag == "window" else flag.replace("_", "-")
    marks = {place: text.replace(" ", "–") if flag == "window" else text for text, place in positions.items()}
    return charts.lines(wording.title(experiment), x_label, f"{metric.title} (%)", series, x_marks=marks)


def sweep_figures(results: Results, experiments: Sequence[Experiment]) -> Iterator[Figure]:
    panels: dict[str, list[Panel]] = {}
    for experiment in experiments:
        primary = results.primary(experiment)
        metrics = [
            each for each in results.plan.metrics_named(experiment.metrics) if each.is_clean_accuracy or each == primary
        ]
        for flag in dict.fromkeys(flag for each in experiment.conditions.values() for flag in each.varied):
            panels.setdefault(flag, []).extend(sweep_panel(results, experiment, metric, flag) for metric in metrics)
    for flag, of_flag in panels.items():
        notes = [wording.BANDS]
        if flag == "window":
            notes.append("A later window leaves less time to recover, which can pass for a critical period.")
        name = flag.replace("_", "-")
        yield Figure(f"sweep-{name}", f"Scores against {name}", of_flag, notes)


def strength_panel(results: Results, experiment: Experiment, metric: Metric) -> Panel:
    """For a factor's metric, or the mean over the corruptions. Strength 0 is the clear images."""
    is_factor = "factors" in metric.keys
    clear = results.scores(experiment, replace(metric, keys=["top1"]))
    along: dict[str, dict[float, SeedValues]] = {label: {0: clear[label]} for label in experiment.conditions}
    for strength in range(5):
        # Without a corruption's name, the keys lead through all of them, and give their mean.
        keys = [*metric.keys, strength] if is_factor else ["robustness", "corruptions", None, strength]
        for label, seeds in results.scores(experiment, replace(metric, keys=keys)).items():
            along[label][strength + 1] = seeds
    texts: Any = range(1, 6)
    for run in (results.runs[name] for each in along.values() for name in each[1].runs if is_factor):
        score = run.scores.get(metric.file_stem()) or run.scores[metric.file_stem(0)]
        texts = score["robustness"]["factors"][metric.keys[2]]["strengths"] if "robustness" in score else texts
    styles = wording.styles(list(along))
    series = [seeds_line(label, points, styles[label], dots=False) for label, points in along.items()]
    x_label = f"Strength of {metric.keys[2]}" if is_factor else "Severity, over all corruptions"
    marks: dict[float, str] = dict(enumerate(["clear", *map(str, texts)]))
    return charts.lines(wording.title(experiment), x_label, f"{metric.title} (%)", series, x_marks=marks)


def robustness_items(results: Results) -> Iterator[Table | Figure]:
    """For the papers' experiments too."""
    tested = [
        (experiment, metric)
        for experiment in results.plan.experiments
        for metric in results.plan.metrics_named(experiment.metrics)
        if metric.keys[0] == "robustness"
    ]
    if not tested:
        return
    notes = [f"The probe is fitted on clear images. {wording.BANDS}"]
    yield Figure("robustness", "Robustness by strength", [strength_panel(results, *pair) for pair in tested], notes)
    stored = [score.get("robustness", {}) for run in results.runs.values() for score in run.scores.values() if score]
    families = list(dict.fromkeys(family for each in stored for family in each.get("families", ())))
    rows: list[list[Cell]] = []
    for experiment, metric in (pair for pair in tested if "mean" in pair[1].keys):
        columns = [
            results.scores(experiment, replace(metric, keys=["robustness", "families", each])) for each in families
        ]
        for label in experiment.conditions:
            rows.append([wording.title(experiment), metric.title, label, *(mean_of(each[label]) for each in columns)])
    header = ["Runs", "Metric", "Mode", *(f"{family.capitalize()} (%)" for family in families)]
    yield Table("table-corruptions", "Corruptions by family", header, rows, [wording.SEEDS], labels=2, folded=True)


def own_experiments(results: Results, found: Sequence[Comparison], margin: float) -> Iterator[Table | Figure]:
    if not (experiments := results.experiments(OWN)):
        return
    found = [one for one in found if one.experiment.part == OWN]
    primary = [one for one in found if one.metric == results.primary(one.experiment)]
    if (figure := order_and_content_figure(results, found, margin)).panels:
        yield figure
    if primary:
        yield differences_figure("differences", "Differences in the primary score", primary, margin)
    if others := [one for one in found if one.metric != results.primary(one.experiment)]:
        title = "Differences in the other scores, which are exploratory"
        yield replace(differences_figure("differences-exploratory", title, others, margin), folded=True)

    names, metrics = wording.metric_names(experiments), results.plan.metrics
    primaries = [results.primary(each) for each in experiments]
    main = [
        each
        for each in names
        if metrics[each].is_clean_accuracy or not metrics[each].is_accuracy or metrics[each] in primaries
    ]
    yield scores_table(results, OWN, "Scores", experiments, main)
    if further := [name for name in names if name not in main]:
        yield replace(scores_table(results, "own-further", "Further scores", experiments, further), folded=True)
    if found:
        yield comparisons_table(results, OWN, "Your experiments", found, margin)
    if (table := order_and_content_table(results, experiments, found)).rows:
        yield table
    yield from sweep_figures(results, experiments)
