"""The main paper's five findings, each set against our runs of Tables 2 and 3."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from study import papers, stats
from study.comparisons import Comparison
from study.report import published, wording
from study.report.tables import PAPERS, Cell, Table, Value, p_value
from study.results import Results

UNDECIDED = "cannot decide"


@dataclass(frozen=True)
class Finding:
    """That one mode gains on all its rivals, or that it does not."""

    text: str
    curricula: tuple[str, ...]
    metrics: tuple[str, ...]
    mode: str
    rivals: tuple[str, ...]
    gains: bool
    large: bool = False  # the gain must exceed the margin


# fmt: off
FINDINGS = (
    Finding("Ending on blur is much worse than ending clear",
            ("blur",), papers.IMAGE_METRICS, "dev", ("anti",), gains=True, large=True),
    Finding("No developmental order beats its better stable baseline",
            papers.MAIN_CURRICULA, papers.IMAGE_METRICS, "dev", ("early", "late"), gains=False),
    Finding("All lightings beat one",
            ("lighting",), papers.IMAGE_METRICS, "late", ("early",), gains=True),
    Finding("Complex-to-simple is at least as good as simple-to-complex",
            ("complexity",), papers.IMAGE_METRICS, "dev", ("anti",), gains=False),
    Finding("No curriculum raises shape bias",
            papers.MAIN_CURRICULA, (papers.SHAPE,), "dev", ("early", "late"), gains=False),
)
# fmt: on


def strongest(judgements: Sequence[stats.Judgement]) -> stats.Judgement:
    """That against the rival with the highest mean."""
    return min(judgements, key=lambda judgement: judgement.test.difference)


def decide(finding: Finding, judgements: Sequence[stats.Judgement], margin: float) -> str:
    """A gain must be shown against every rival. Its absence must be shown too: not significant is not enough."""
    low, high = strongest(judgements).test.interval()
    if all(each.verdict.startswith("better") for each in judgements) and (low > margin or not finding.large):
        return "agrees" if finding.gains else "disagrees"
    if high < margin:
        return "disagrees" if finding.gains else "agrees"
    return UNDECIDED


def _in_the_paper(finding: Finding, one: Comparison, name: str) -> Value | None:
    """The same difference in the paper's tables. It gives shape bias as a figure only, and lacks a user's tests."""
    if name not in papers.IMAGE_METRICS:
        return None
    column, experiment = 1 + papers.IMAGE_METRICS.index(name), one.experiment
    cells = [
        published.RESULTS[experiment.part, experiment.learner, experiment.curriculum, label][column]
        for label in (finding.mode, *finding.rivals)
    ]
    own, *rivals = (cell.mean for cell in cells if cell and cell.mean is not None)
    return Value(own - max(rivals))


def _rows(results: Results, finding: Finding, comparisons: Sequence[Comparison], margin: float) -> Iterator[list[Cell]]:
    own_tests = [f"test {name}" for name in results.plan.study.tests if finding.metrics == papers.IMAGE_METRICS]
    names = {results.plan.metrics[name].title: name for name in (*own_tests, *finding.metrics)}
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for one in comparisons:
        relevant = one.experiment.part in ("2", "3") and one.experiment.curriculum in finding.curricula
        if relevant and one.metric.title in names and one.pair in [(finding.mode, rival) for rival in finding.rivals]:
            groups.setdefault((wording.title(one.experiment), one.metric.title), []).append(one)
    for labels, group in groups.items():
        judgements = [one.judgement for one in group if one.judgement]
        note = "; ".join(dict.fromkeys(part for one in group for part in one.note.split("; ") if part))
        ours: list[Cell] = [None, UNDECIDED, None, None, None, None]
        if len(judgements) == len(group):
            shown = strongest(judgements)
            numbers = map(Value, (shown.test.difference, *shown.test.interval()))
            pair = " - ".join(group[judgements.index(shown)].pair)
            ours = [pair, decide(finding, judgements, margin), *numbers, p_value(shown.p)]
        yield [*labels, *ours, _in_the_paper(finding, group[0], names[labels[1]]), note]


def outcomes(results: Results, comparisons: Sequence[Comparison], margin: float) -> Counter[str]:
    """How often we agree with a finding, disagree, or cannot decide."""
    if not results.experiments("2", "3"):
        return Counter()
    table = findings_table(results, comparisons, margin)
    return Counter(str(row[table.header.index("Ours")]) for row in table.rows)


def findings_table(results: Results, comparisons: Sequence[Comparison], margin: float) -> Table:
    header = ["Finding", "Runs", "Metric", "Pair", "Ours", "Difference", "95% from", "95% to", "p, Holm"]
    rows: list[list[Cell]] = [
        [f"{number}. {finding.text}", *row]
        for number, finding in enumerate(FINDINGS, 1)
        for row in _rows(results, finding, comparisons, margin)
    ]
    notes = [
        "In points. A gain counts when its corrected p is below 0.05, against both baselines where there are two; "
        f"for the first finding the interval must also lie above {margin:g}. A gain is ruled out when the interval "
        f"ends below {margin:g}. Of two baselines, the pair names that with the higher mean.",
        *wording.caveats(results.plan, results.experiments("2", "3"), paper=True),
    ]
    return Table("findings", "The paper's findings", [*header, PAPERS + "difference", "Note"], rows, notes, labels=2)
