"""An experiment's pairs of conditions, each with a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass

from study import stats
from study.experiments import Experiment, Metric
from study.results import Results, SeedValues, unlike

NOT_TESTED = "not tested"


@dataclass(frozen=True)
class Comparison:
    experiment: Experiment
    metric: Metric
    pair: tuple[str, str]
    judgement: stats.Judgement | None
    family: int  # how many were corrected together
    note: str

    @property
    def verdict(self) -> str:
        return self.judgement.verdict if self.judgement else NOT_TESTED

    def seeds_needed(self, margin: float) -> int | None:
        assert self.judgement
        return stats.seeds_needed(self.judgement.test, margin, stats.ALPHA / self.family)


def test_or_reason(first: SeedValues, second: SeedValues, paired: bool) -> stats.Difference | str:
    if changed := unlike(first, second):
        return f"they differ in {', '.join(changed)}"
    if min(len(first.values), len(second.values)) < 2:
        return "each side needs two seeds"
    if not paired:
        return stats.welch(first.values, second.values) or "the seeds do not vary"
    if len(first.by_seed.keys() & second.by_seed.keys()) < 2:
        return "they need two seeds in common"
    return stats.paired(first.by_seed, second.by_seed) or "the difference does not vary between seeds"


def compare(results: Results, experiment: Experiment, margin: float) -> Iterator[Comparison]:
    """A family for Holm's correction is one experiment's comparisons in one metric."""
    pairs = experiment.pairs()
    for metric in results.plan.metrics_named(experiment.compared or experiment.metrics):
        scores = results.scores(experiment, metric)
        tests = [test_or_reason(scores[a], scores[b], results.plan.study.paired) for a, b in pairs]
        judgements = stats.judge([None if isinstance(test, str) else test for test in tests], margin)
        for pair, test, judgement in zip(pairs, tests, judgements, strict=True):
            notes = [test] if isinstance(test, str) else []
            notes += [f"{label}: {scores[label].note}" for label in pair if scores[label].note]
            yield Comparison(experiment, metric, pair, judgement, len(pairs), "; ".join(notes))
