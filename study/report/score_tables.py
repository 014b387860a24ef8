"""The tables that any experiment gets: its scores, its comparisons, and its runs."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from study import stats
from study.comparisons import NOT_TESTED, Comparison
from study.experiments import OWN, UNTRAINED, Experiment, Metric
from study.report import wording
from study.report.tables import Cell, Table, Value, mean_of, p_value
from study.results import Results


def no_gain(results: Results, experiments: Sequence[Experiment], metrics: Sequence[Metric]) -> list[str]:
    """A curriculum cannot be seen to change what was never learned."""
    found = []
    for experiment in experiments:
        for metric in metrics:
            means = {
                label: fmean(each.values) for label, each in results.scores(experiment, metric).items() if each.values
            }
            if metric.is_clean_accuracy and len(means) > 1 and means.get(UNTRAINED) == max(means.values()):
                found.append(f"{wording.title(experiment)} on {metric.title}")
    if not found:
        return []
    return [f"No mode beats the untrained encoder, so the order can have shown little: {'; '.join(found)}."]


def scores_table(
    results: Results,
    name: str,
    title: str,
    experiments: Sequence[Experiment],
    names: Sequence[str],
    paper: bool = False,
) -> Table:
    """A row for each condition, with the last epoch's loss and the metrics of these names."""
    plan, metrics = results.plan, results.plan.metrics_named(names)
    rows: list[list[Cell]] = []
    for experiment in experiments:
        losses = results.from_logs(experiment, lambda log: log[-1]["loss"])
        scored = plan.metrics_named(experiment.metrics)
        scores = [results.scores(experiment, each) if each in scored else {} for each in metrics]
        diet = experiment.curriculum
        if experiment.variant and experiment.part == OWN:
            diet = f"{diet}, {experiment.variant}"
        elif experiment.variant and experiment.data == "homeview":
            diet = experiment.variant
        for label in experiment.conditions:
            cells = [mean_of(losses.get(label), 3), *(mean_of(column.get(label)) for column in scores)]
            rows.append([diet, wording.learner(experiment), wording.mode(experiment, label), *cells])
    header = [
        "Condition",
        "Model",
        "Mode",
        "Training loss",
        *(f"{metric.title} (%)" for metric in metrics),
    ]
    notes = [wording.SEEDS, *wording.caveats(plan, experiments, names, paper), *no_gain(results, experiments, metrics)]
    if experiments[0].part == OWN:  # only the papers put the loss before the scores
        header[0] = "Curriculum"
        header.append(header.pop(3))
        for row in rows:
            row.append(row.pop(3))
    return Table(f"table-{name}", title, header, rows, notes, labels=2)


def comparison_row(comparison: Comparison, margin: float) -> list[Cell]:
    row: list[Cell] = [wording.title(comparison.experiment), comparison.metric.title, " - ".join(comparison.pair)]
    if (judgement := comparison.judgement) is None:
        return [*row, NOT_TESTED, *[None] * 8, comparison.note]
    test, needed = judgement.test, None
    if judgement.verdict == "undecided":
        seeds = comparison.seeds_needed(margin)
        needed = Value(seeds, digits=0, note="" if seeds else f"over {stats.MOST_SEEDS}")
    numbers = [
        *map(Value, (test.difference, *test.interval())),
        *map(p_value, (test.p, judgement.p, judgement.p_equivalent)),
    ]
    return [*row, judgement.verdict, *numbers, " and ".join(map(str, test.counts)), needed, comparison.note]


def comparisons_table(
    results: Results, name: str, title: str, comparisons: Sequence[Comparison], margin: float
) -> Table:
    header = ["Runs", "Metric", "Pair", "Verdict", "Difference", "95% from", "95% to", "p", "p, Holm"]
    header += ["p of equivalence, Holm", "Seeds", "Seeds needed", "Note"]
    counts = Counter(comparison.verdict for comparison in comparisons)
    notes = [
        f"By {wording.test_name(results.plan.study)}, in points; equivalence within ±{margin:g}.",
        f"The intervals are not corrected. {wording.INTERVALS}",
        *wording.caveats(results.plan, [comparison.experiment for comparison in comparisons]),
    ]
    title = f"{title}, comparisons: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    rows = [comparison_row(comparison, margin) for comparison in comparisons]
    return Table(f"comparisons-{name}", title, header, rows, notes, labels=2, folded=True)


def verdict_cell(comparison: Comparison) -> str:
    if not comparison.judgement:
        return NOT_TESTED
    words = f"{comparison.verdict} ({comparison.judgement.test.difference:+.2f})"
    return f"{words} †" if comparison.note else words


def verdicts_table(results: Results, comparisons: Sequence[Comparison]) -> Table:
    """The study's question, a line for each learner, curriculum and metric."""
    pairs = [("dev", "anti"), ("dev", "shuffled"), ("dev", "late")]
    found: dict[tuple[str, str], dict[tuple[str, str], Cell]] = {}
    for one in comparisons:
        found.setdefault((wording.title(one.experiment), one.metric.title), {})[one.pair] = verdict_cell(one)
    rows: list[list[Cell]] = [[*key, *map(cells.get, pairs)] for key, cells in found.items()]
    notes = [
        "The verdict on the developmental order, with the difference in points. Against anti and shuffled, only "
        "the order differs. † marks a comparison with runs that are missing, collapsed, unlike or below their "
        "untrained encoder: see its table.",
        *wording.caveats(results.plan, [comparison.experiment for comparison in comparisons]),
    ]
    return Table("verdicts", "Verdicts", ["Runs", "Metric", *(f"dev against {b}" for _, b in pairs)], rows, notes, 1)


def faults_table(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for run in results.runs.values():
        damaged = ", ".join(f"eval/{name}.json" for name in sorted(run.scores) if run.scores[name] is None)
        states = {"evaluation failed": run.reason, "collapsed": run.collapsed, "damaged": damaged}
        if state := run.fault or next((state for state, holds in states.items() if holds), ""):
            rows.append([run.name, state, run.reason or damaged])
    title = f"Runs that are missing, unfinished, failed or collapsed: {len(rows)} of {len(results.runs)}"
    return Table("faults", title, ["Run", "State", "Reason"], rows, folded=len(rows) > 12)


def seeds_table(results: Results) -> Table:
    """Every single score, for analyses of your own."""
    rows: list[list[Cell]] = []
    for each in results.plan.experiments:
        for metric in results.plan.metrics_named(each.metrics):
            for label, seeds in results.scores(each, metric).items():
                labels = [each.part, each.learner, each.curriculum, each.variant, label]
                for name, value in zip(seeds.runs, seeds.values, strict=True):
                    rows.append([*labels, name, metric.title, Value(value), seeds.note])
    header = ["Part", "Learner", "Curriculum", "Variant", "Mode", "Run", "Metric", "Score", "Note on its condition"]
    return Table("scores", "Each seed's score", header, rows)
