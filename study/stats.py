"""Differences between conditions: t tests, two one-sided tests and Holm's correction. A seed is the unit."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import exp, lgamma, log, pi, sqrt, tan
from statistics import fmean, variance

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000
NO_SPREAD = 1e-9  # a standard error this small is rounding


def _beta(x: float, a: float, b: float) -> float:
    """The regularised incomplete beta function, by Lentz's continued fraction."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # the fraction converges quickly only below this
        return 1 - _beta(1 - x, b, a)
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for m in range(1, 1000):
        for term in (m * (b - m) / (a + 2 * m - 1), -(a + m) * (a + b + m) / (a + 2 * m + 1)):
            step = term * x / (a + 2 * m)
            d, c = 1 / (1 + step * d or 1e-300), 1 + step / c or 1e-300
            fraction *= c * d
        if abs(c * d - 1) < 1e-14:
            break
    return fraction / a * exp(lgamma(a + b) - lgamma(a) - lgamma(b) + a * log(x) + b * log(1 - x))


def t_tail(t: float, df: float) -> float:
    """P(T > t) under Student's distribution."""
    tail = _beta(df / (df + t * t), df / 2, 0.5) / 2
    return tail if t >= 0 else 1 - tail


@lru_cache(100_000)
def t_critical(tail: float, df: float) -> float:
    """The t that is exceeded with probability `tail`, for a tail up to one half."""
    low, high = 0.0, pi / 2  # bisecting an angle needs no upper bound on t
    for _ in range(44):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(tan(middle), df) > tail else (low, middle)
    return tan(low)


def mean_and_error(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean and its standard error, which one value does not have."""
    return fmean(values), sqrt(variance(values) / len(values)) if len(values) > 1 else None


@dataclass(frozen=True)
class Difference:
    """The first condition's mean less the second's, with the spread that it is judged by.

    That is of the two conditions for Welch's test. For the paired test it is of one group, the seeds' differences.
    """

    difference: float
    variances: tuple[float, ...]
    counts: tuple[int, ...]

    @property
    def error(self) -> float:
        return sqrt(sum(v / n for v, n in zip(self.variances, self.counts, strict=True)))

    @property
    def df(self) -> float:
        return self.error**4 / sum((v / n) ** 2 / (n - 1) for v, n in zip(self.variances, self.counts, strict=True))

    @property
    def p(self) -> float:
        return 2 * t_tail(abs(self.difference) / self.error, self.df)

    def interval(self) -> tuple[float, float]:
        half = t_critical(ALPHA / 2, self.df) * self.error
        return self.difference - half, self.difference + half

    def p_equivalent(self, margin: float) -> float:
        """The larger p of the two one-sided tests: that against the nearer end of the margin."""
        return t_tail((margin - abs(self.difference)) / self.error, self.df)


def welch(first: Sequence[float], second: Sequence[float]) -> Difference | None:
    """None where there is no spread to judge by: a single seed, or seeds that all agree."""
    if min(len(first), len(second)) < 2:
        return None
    test = Difference(fmean(first) - fmean(second), (variance(first), variance(second)), (len(first), len(second)))
    return test if test.error > NO_SPREAD else None


def paired(first: Mapping[int, float], second: Mapping[int, float]) -> Difference | None:
    """Over the seeds that both have. None where fewer than two do, or their differences all agree."""
    differences = [first[seed] - second[seed] for seed in first if seed in second]
    if len(differences) < 2:
        return None
    test = Difference(fmean(differences), (variance(differences),), (len(differences),))
    return test if test.error > NO_SPREAD else None


def holm(ps: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(ps), 0.0
    for rank, i in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[i] = highest = min(max(highest, (len(ps) - rank) * ps[i]), 1.0)
    return adjusted


def seeds_needed(test: Difference, margin: float, alpha: float) -> int | None:
    """Seeds a condition that give either test its POWER, were the measured difference and spread the true ones."""

    def enough(n: int) -> bool:
        future = Difference(test.difference, test.variances, (n,) * len(test.counts))
        size, df = abs(future.difference), round(future.df)

        def beyond(distance: float, tail: float) -> float:
            return t_tail(t_critical(tail, df) - distance / future.error, df)

        equivalent = beyond(margin - size, alpha) + beyond(margin + size, alpha) - 1
        return max(beyond(size, alpha / 2), equivalent) >= POWER

    counts = range(min(test.counts) + 1, MOST_SEEDS + 1)
    first = bisect_left(counts, True, key=enough)
    return counts[first] if first < len(counts) else None


@dataclass(frozen=True)
class Judgement:
    test: Difference
    p: float  # both are Holm-corrected
    p_equivalent: float

    @property
    def verdict(self) -> str:
        direction = "better" if self.test.difference > 0 else "worse"
        found = [word for word, p in ((direction, self.p), ("equivalent", self.p_equivalent)) if p < ALPHA]
        return " and ".join(found) or "undecided"


def judge(family: Sequence[Difference | None], margin: float) -> list[Judgement | None]:
    """A test that cannot be made yet still counts in the family, so that a half-done study is no easier."""
    differ = holm([test.p if test else 1.0 for test in family])
    agree = holm([test.p_equivalent(margin) if test else 1.0 for test in family])
    return [Judgement(test, *ps) if test else None for test, *ps in zip(family, differ, agree, strict=True)]  # type: ignore[arg-type]
