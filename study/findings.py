"""The main paper's five findings, each set against our runs of Tables 2 and 3."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from study import grid, published, stats, wording
from study.comparisons import Comparison, p_value
from study.results import Results
from study.sheets import PAPERS, Cell, Table, Value

UNDECIDED = "cannot decide"


@dataclass(frozen=True)
class Finding:
    """That one mode gains on all its rivals, or that it does not."""

    text: str
    curricula: tuple[str, ...]
    tasks: tuple[str, ...]
    mode: str
    rivals: tuple[str, ...]
    gains: bool
    large: bool = False  # the gain must exceed the margin


# fmt: off
FINDINGS = (
    Finding("Ending on blur is much worse than ending clear",
            ("blur",), grid.IMAGE_TASKS, "dev", ("anti",), gains=True, large=True),
    Finding("No developmental order beats its better stable baseline",
            grid.MAIN_CURRICULA, grid.IMAGE_TASKS, "dev", ("early", "late"), gains=False),
    Finding("All lightings beat one",
            ("lighting",), grid.IMAGE_TASKS, "late", ("early",), gains=True),
    Finding("Complex-to-simple is at least as good as simple-to-complex",
            ("complexity",), grid.IMAGE_TASKS, "dev", ("anti",), gains=False),
    Finding("No curriculum raises shape bias",
            grid.MAIN_CURRICULA, (grid.SHAPE,), "dev", ("early", "late"), gains=False),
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


def _in_the_paper(finding: Finding, one: Comparison) -> Value | None:
    """The same difference in the paper's tables. It gives shape bias as a figure only."""
    if one.task not in grid.IMAGE_TASKS:
        return None
    column, block = 1 + grid.IMAGE_TASKS.index(one.task), one.block
    cells = [
        published.RESULTS[block.part, block.learner, block.curriculum, arm][column]
        for arm in (finding.mode, *finding.rivals)
    ]
    own, *rivals = (cell.mean for cell in cells if cell and cell.mean is not None)
    return Value(own - max(rivals))


def _rows(finding: Finding, comparisons: Sequence[Comparison], margin: float) -> Iterator[list[Cell]]:
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for one in comparisons:
        relevant = one.block.part in ("2", "3") and one.block.curriculum in finding.curricula
        if relevant and one.task in finding.tasks and one.pair in [(finding.mode, rival) for rival in finding.rivals]:
            groups.setdefault((wording.block_title(one.block), one.metric), []).append(one)
    for labels, group in groups.items():
        judgements = [one.judgement for one in group if one.judgement]
        note = "; ".join(dict.fromkeys(part for one in group for part in one.note.split("; ") if part))
        ours: list[Cell] = [None, UNDECIDED, None, None, None, None]
        if len(judgements) == len(group):
            shown = strongest(judgements)
            numbers = map(Value, (shown.test.difference, *shown.test.interval()))
            pair = " - ".join(group[judgements.index(shown)].pair)
            ours = [pair, decide(finding, judgements, margin), *numbers, p_value(shown.p)]
        yield [*labels, *ours, _in_the_paper(finding, group[0]), note]


def table(results: Results, comparisons: Sequence[Comparison], margin: float) -> Table:
    header = ["Finding", "Runs", "Metric", "Pair", "Ours", "Difference", "95% from", "95% to", "p, Holm"]
    rows: list[list[Cell]] = [
        [f"{number}. {finding.text}", *row]
        for number, finding in enumerate(FINDINGS, 1)
        for row in _rows(finding, comparisons, margin)
    ]
    notes = [
        "In points. A gain counts when its corrected p is below 0.05, against both baselines where there are two; "
        f"for the first finding the interval must also lie above {margin:g}. A gain is ruled out when the interval "
        f"ends below {margin:g}. Of two baselines, the pair names that with the higher mean.",
        *wording.caveats(results.plan.study, results.blocks("2", "3"), paper=True),
    ]
    return Table("findings", "The paper's findings", [*header, PAPERS + "difference", "Note"], rows, notes, labels=2)
