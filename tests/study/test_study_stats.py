"""The statistics, against printed tables, arithmetic and simulation."""

from math import atan, pi, sqrt

import numpy as np
import pytest

from study import stats


@pytest.mark.parametrize(
    ("df", "tail", "printed"),
    [
        (1, 0.025, 12.706),
        (2, 0.025, 4.303),
        (4, 0.025, 2.776),
        (10, 0.025, 2.228),
        (120, 0.025, 1.980),
        (2, 0.05, 2.920),
        (30, 0.05, 1.697),
        (1, 0.005, 63.657),
        (5, 0.005, 4.032),
        (4, 0.0005, 8.610),
    ],
)
def test_critical_values_are_those_of_the_printed_t_table(df, tail, printed):
    assert stats.t_critical(tail, df) == pytest.approx(printed, abs=5e-4)


@pytest.mark.parametrize("t", [-30, -1.5, 0, 0.01, 0.7, 4, 500])
def test_tails_match_the_closed_forms_at_one_and_two_degrees_of_freedom(t):
    assert stats.t_tail(t, 1) == pytest.approx(0.5 - atan(t) / pi, rel=1e-8)
    assert stats.t_tail(t, 2) == pytest.approx(0.5 - t / (2 * sqrt(2 + t * t)), rel=1e-8)


def test_a_fractional_degree_of_freedom_matches_the_integral_of_the_density():
    x = np.linspace(-4000, 4000, 1_600_001)
    density = (1 + x * x / 2.6) ** -1.8
    assert stats.t_tail(1.5025, 2.6) == pytest.approx(density[x > 1.5025].sum() / density.sum(), rel=1e-4)


def test_welch_matches_a_case_worked_by_hand():
    test = stats.welch([4, 6, 8], [1, 2, 3])  # variances 4 and 1
    assert (test.difference, test.error) == pytest.approx((4, sqrt(5 / 3)))
    assert test.df == pytest.approx((5 / 3) ** 2 / ((4 / 3) ** 2 / 2 + (1 / 3) ** 2 / 2))
    alike = stats.welch([11, 12, 13], [1, 2, 3])  # 4 degrees of freedom
    assert alike.interval() == pytest.approx((10 - 2.776 * sqrt(2 / 3), 10 + 2.776 * sqrt(2 / 3)), abs=1e-3)
    assert alike.p_equivalent(10 + 2.132 * sqrt(2 / 3)) == pytest.approx(0.05, abs=1e-4)


def test_the_paired_test_matches_a_case_worked_by_hand_and_uses_only_shared_seeds():
    test = stats.paired({0: 11, 1: 22, 2: 33, 3: 99}, {2: 30, 1: 20, 0: 10, 4: 0})  # differences of 1, 2 and 3
    assert (test.difference, test.error, test.df) == pytest.approx((2, 1 / sqrt(3), 2))
    assert test.interval() == pytest.approx((2 - 4.303 / sqrt(3), 2 + 4.303 / sqrt(3)), abs=1e-3)
    assert stats.paired({0: 1, 1: 2}, {0: 0, 1: 1}) is stats.paired({0: 1, 1: 2}, {1: 0, 2: 5}) is None


@pytest.mark.parametrize(("effect", "printed"), [(0.2, 199), (0.5, 34), (0.8, 15)])
def test_seeds_needed_by_the_paired_test_match_the_power_table_of_one_sample(effect, printed):
    assert stats.seeds_needed(stats.Difference(effect, (1,), (3,)), 0.001, 0.05) == pytest.approx(printed, abs=1)


def test_the_standard_error_divides_by_n_minus_one_and_one_seed_has_none():
    assert stats.mean_and_error([1, 2, 3]) == pytest.approx((2, 1 / sqrt(3)))
    assert stats.mean_and_error([5]) == (5, None)


def test_one_seed_or_no_spread_gives_no_test():
    assert stats.welch([1], [2, 3]) is None
    assert stats.welch([0.1, 0.1, 0.1], [0.7, 0.7, 0.7]) is None


def test_holm_steps_down_and_keeps_the_order():
    assert stats.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert stats.holm([0.6, 0.9]) == [1, 1]


@pytest.mark.parametrize(
    ("shift", "spread", "verdict"),
    [
        (5, 0.2, "better"),
        (-5, 0.2, "worse"),
        (0, 0.1, "equivalent"),
        (0.5, 0.02, "better and equivalent"),
        (0, 3, "undecided"),
    ],
)
def test_each_verdict_is_reached(shift, spread, verdict):
    seeds = np.array([-1, 0, 1]) * spread
    assert stats.judge([stats.welch((seeds + shift).tolist(), seeds.tolist())], 1)[0].verdict == verdict


def test_tests_that_cannot_be_made_yet_count_in_the_family():
    test = stats.welch([4, 5, 6], [1, 2, 3])
    assert stats.judge([test, None, None], 1)[0].p == pytest.approx(3 * test.p)


@pytest.mark.parametrize(("effect", "printed"), [(0.2, 393), (0.5, 64), (0.8, 26)])
def test_seeds_needed_match_cohens_table_for_a_power_of_80_percent(effect, printed):
    assert stats.seeds_needed(stats.Difference(effect, (1, 1), (3, 3)), 0.001, 0.05) == pytest.approx(printed, abs=1)


def test_the_seeds_needed_to_show_equivalence_do_show_it_four_times_in_five():
    n, rng = stats.seeds_needed(stats.Difference(0, (1, 1), (3, 3)), 1, 0.05), np.random.default_rng(0)
    shown = [stats.welch(*rng.normal(size=(2, n)).tolist()).p_equivalent(1) < 0.05 for _ in range(1500)]
    assert 0.77 < np.mean(shown) < 0.86


def paired(first, second):
    return stats.paired(dict(enumerate(first)), dict(enumerate(second)))


def simulate(rng, test, seeds, shift, spreads, shared=0):
    """The verdicts on dev against four modes that lie `shift` below it, and on two of those against each other.

    `shared` is the spread that a seed gives to all modes alike.
    """
    scores = rng.normal(size=(5, seeds)) * np.array(spreads)[:, None] + shared * rng.normal(size=seeds)
    dev, *others = (scores - [[0], *[[shift]] * 4]).tolist()
    return stats.judge([*(test(dev, other) for other in others), test(*others[:2])], 1)


@pytest.mark.parametrize(("test", "shared"), [(stats.welch, 0), (paired, 0), (paired, 2)])
def test_a_family_with_no_real_difference_claims_one_at_most_one_time_in_twenty(test, shared):
    rng = np.random.default_rng(1)
    families = [simulate(rng, test, 3, 0, (1, 2, 0.5, 1, 1), shared) for _ in range(2000)]
    assert 0.01 < np.mean([any(one.p < 0.05 for one in family) for family in families]) < 0.06


@pytest.mark.parametrize("test", [stats.welch, paired])
def test_a_difference_as_large_as_the_margin_is_called_equivalent_at_most_one_time_in_twenty(test):
    rng = np.random.default_rng(2)
    families = [simulate(rng, test, 3, 1, [0.2] * 5)[:4] for _ in range(2000)]
    assert 0.005 < np.mean([any("equivalent" in one.verdict for one in family) for family in families]) < 0.055


@pytest.mark.parametrize("test", [stats.welch, paired])
def test_the_interval_holds_the_true_difference_95_times_in_100(test):
    rng = np.random.default_rng(3)
    intervals = [test(rng.normal(2, 1, 3).tolist(), rng.normal(0, 2, 3).tolist()).interval() for _ in range(800)]
    assert 0.93 < np.mean([low < 2 < high for low, high in intervals]) < 0.98
