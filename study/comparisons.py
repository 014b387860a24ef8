"""Dev against each other mode, and late against early, each with a verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from study import grid, stats, wording
from study.grid import UNTRAINED, Block
from study.results import Results, Sample, differing
from study.sheets import Cell, Table, Value

NOT_TESTED = "not tested"


@dataclass(frozen=True)
class Comparison:
    block: Block
    task: str
    metric: str  # the task in words
    pair: tuple[str, str]
    judgement: stats.Judgement | None
    family: int  # how many were corrected together
    note: str

    @property
    def verdict(self) -> str:
        return self.judgement.verdict if self.judgement else NOT_TESTED


def pairs_of(arms: Sequence[str]) -> list[tuple[str, str]]:
    pairs = [("dev", arm) for arm in arms if arm not in ("dev", UNTRAINED)] + [("late", "early")]
    return [pair for pair in pairs if set(pair) <= set(arms)]


def obstacle(first: Sample, second: Sample) -> str:
    if changed := differing([first.facts, second.facts]):
        return f"they differ in {', '.join(changed)}"
    if set(first.names) & set(second.names):
        return "they are the same runs"
    if min(len(first.values), len(second.values)) < 2:
        return "each side needs two seeds"
    return "" if stats.welch(first.values, second.values) else "the seeds do not vary"


def compare(results: Results, block: Block, margin: float) -> Iterator[Comparison]:
    """A family for Holm's correction is one block's comparisons in one metric."""
    study, pairs = results.plan.study, pairs_of(results.arms(block))
    k = "1" if block.part in ("S1", "S2") else None
    for task in grid.distinct(study, block.tasks):
        samples = results.scores(block, task, k)
        obstacles = [obstacle(samples[a], samples[b]) for a, b in pairs]
        tests = [
            None if why else stats.welch(samples[a].values, samples[b].values)
            for why, (a, b) in zip(obstacles, pairs, strict=True)
        ]
        metric = grid.task_title(study, task) + ", retrieval at 1" * bool(k)
        for pair, why, judgement in zip(pairs, obstacles, stats.judge(tests, margin), strict=True):
            notes = [why, *(f"{arm}: {samples[arm].note}" for arm in pair if samples[arm].note)]
            yield Comparison(block, task, metric, pair, judgement, len(pairs), "; ".join(filter(None, notes)))


def p_value(p: float) -> Value:
    return Value(p, digits=3 if p >= 0.001 else min(len(f"{1 / max(p, 1e-9):.0f}"), 9))


def _row(comparison: Comparison, margin: float) -> list[Cell]:
    row: list[Cell] = [wording.block_title(comparison.block), comparison.metric, " - ".join(comparison.pair)]
    if (judgement := comparison.judgement) is None:
        return [*row, NOT_TESTED, *[None] * 8, comparison.note]
    test, needed = judgement.test, None
    if judgement.verdict == "undecided":
        seeds = stats.seeds_needed(test, margin, stats.ALPHA / comparison.family)
        needed = Value(seeds, digits=0, note="" if seeds else f"over {stats.MOST_SEEDS}")
    numbers = [
        *map(Value, (test.difference, *test.interval())),
        *map(p_value, (test.p, judgement.p, judgement.p_equivalent)),
    ]
    return [*row, judgement.verdict, *numbers, "{} and {}".format(*test.counts), needed, comparison.note]


def table(results: Results, name: str, title: str, comparisons: Sequence[Comparison], margin: float) -> Table:
    header = ["Runs", "Metric", "Pair", "Verdict", "Difference", "95% from", "95% to", "p", "p, Holm"]
    header += ["p of equivalence, Holm", "Seeds", "Seeds needed", "Note"]
    counts = Counter(comparison.verdict for comparison in comparisons)
    notes = [
        f"Welch's test over seeds, in points; equivalence within ±{margin:g}. The intervals are not corrected.",
        *wording.caveats(results.plan.study, [comparison.block for comparison in comparisons]),
    ]
    title = f"{title}, comparisons: " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    rows = [_row(comparison, margin) for comparison in comparisons]
    return Table(f"comparisons-{name}", title, header, rows, notes, labels=2, folded=True)


def overview(results: Results, comparisons: Sequence[Comparison]) -> Table:
    """The study's question, a line for each learner, curriculum and metric."""
    pairs = [("dev", "anti"), ("dev", "shuffled"), ("dev", "late")]
    found: dict[tuple[str, str], dict[tuple[str, str], Cell]] = {}
    for comparison in comparisons:
        judgement, key = comparison.judgement, (wording.block_title(comparison.block), comparison.metric)
        words = f"{judgement.verdict} ({judgement.test.difference:+.2f})" if judgement else NOT_TESTED
        found.setdefault(key, {})[comparison.pair] = words + " †" * bool(judgement and comparison.note)
    rows: list[list[Cell]] = [[*key, *map(cells.get, pairs)] for key, cells in found.items()]
    notes = [
        "The verdict on the developmental order, with the difference in points. Against anti and shuffled, only "
        "the order differs. † marks a comparison with runs that are missing, collapsed, unlike or below their "
        "untrained encoder: see its table.",
        *wording.caveats(results.plan.study, [comparison.block for comparison in comparisons]),
    ]
    return Table("verdicts", "Verdicts", ["Runs", "Metric", *(f"dev against {b}" for _, b in pairs)], rows, notes, 1)
