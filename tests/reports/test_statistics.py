import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats as scipy_stats

from murphy.evaluation import pass_rates
from murphy.reports import statistics as stats
from murphy.reports.ratings import count_wins, fit_elo, win_rates

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
counts = st.integers(0, 60)


@pytest.mark.parametrize(("n", "c", "k"), [(5, 0, 2), (5, 2, 1), (6, 2, 3), (4, 1, 4), (7, 7, 2)])
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(n, c, k):
    subsets = list(itertools.combinations(range(n), k))
    assert pass_rates.pass_at_k(n, c, k) == pytest.approx(
        sum(min(subset) < c for subset in subsets) / len(subsets)
    )


def test_pass_at_k_refuses_more_draws_than_samples():
    with pytest.raises(ValueError, match="k=4"):
        pass_rates.pass_at_k(3, 1, 4)


@quick
@given(counts, st.integers(1, 60), st.booleans())
def test_interval_of_single_outcomes_is_wilsons(some, others, flip):
    passed, failed = (some, others) if flip else (others, some)
    expected = scipy_stats.binomtest(passed, passed + failed).proportion_ci(method="wilson")
    assert pass_rates.mean_interval([1] * passed + [0] * failed) == pytest.approx(
        tuple(expected), abs=1e-9
    )


@quick
@given(st.lists(st.sampled_from([0, 1 / 3, 2 / 3, 1]), min_size=1, max_size=30))
def test_interval_with_repeats_has_width_and_holds_the_mean(means):
    low, high = pass_rates.mean_interval(means)
    assert 0 <= low <= np.mean(means) <= high <= 1
    assert high - low > 0.01


@pytest.mark.parametrize(("tasks", "a", "b"), [(148, 0.2, 0.8), (20, 2, 2), (148, 0.05, 1.5)])
def test_interval_with_repeats_covers_the_truth(tasks, a, b):
    rng = np.random.default_rng(0)
    intervals = (
        pass_rates.mean_interval(rng.binomial(3, rng.beta(a, b, tasks)) / 3) for _ in range(1500)
    )
    assert 0.935 <= np.mean([low <= a / (a + b) <= high for low, high in intervals]) <= 0.985


@quick
@given(counts, st.integers(1, 60), counts)
def test_single_outcomes_give_the_sign_test_and_its_standard_error(a, b, ties):
    differences, n = [1] * a + [-1] * b + [0] * ties, a + b + ties
    assert stats.paired_test(differences) == pytest.approx(scipy_stats.binomtest(a, a + b).pvalue)
    assert stats.paired_std_error(differences) == pytest.approx(
        math.sqrt(a + b - (a - b) ** 2 / n) / n
    )


@quick
@given(st.lists(st.integers(-6, 6), min_size=1, max_size=9))
def test_paired_test_equals_trying_every_flip(sixths):
    sums = [abs(np.dot(signs, sixths)) for signs in itertools.product((1, -1), repeat=len(sixths))]
    assert stats.paired_test(np.array(sixths) / 6) == pytest.approx(
        np.mean(np.array(sums) >= abs(sum(sixths)))
    )


def test_paired_test_of_arbitrary_rates_is_near_the_t_test():
    differences = np.random.default_rng(0).normal(0.02, 0.2, 400)
    assert stats.paired_test(differences) == pytest.approx(
        scipy_stats.ttest_1samp(differences, 0).pvalue, abs=0.003
    )


def test_seed_tests_match_scipy():
    a, b = [0.2, 0.25, 0.22], [0.15, 0.19, 0.12, 0.2]
    welch, constant = scipy_stats.ttest_ind(a, b, equal_var=False), scipy_stats.ttest_1samp(a, 0.1)
    assert stats.seed_test(a, b, resolution=1e-6) == pytest.approx(welch.pvalue)
    assert stats.seed_test([0.1], a, resolution=1e-6, exact_single=True) == pytest.approx(
        constant.pvalue
    )
    assert stats.seed_test([0.1], a, resolution=1e-6) == pytest.approx(
        scipy_stats.ttest_ind(a, [0.1]).pvalue
    )


def test_seeds_that_tie_do_not_make_one_task_significant():
    assert stats.seed_test([31 / 148] * 3, [30 / 148] * 3, resolution=1 / 148) > 0.2


def test_holm_steps_down_and_keeps_the_order():
    assert stats.holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx(
        [0.09, 0.04, 0.09, 0.025, 0.9]
    )


def test_smallest_significant_gap():
    assert [stats.smallest_significant_gap(n) for n in (0, 5, 6, 42)] == [None, None, 6, 14]


@pytest.mark.parametrize("disagreement", [0, 0.15, 0.3])
def test_detectable_gap_is_found_about_four_times_in_five(disagreement):
    gap = stats.detectable_gap(148, disagreement)
    differ = max(gap, disagreement)
    draws = np.random.default_rng(0).multinomial(
        148, [(differ + gap) / 2, (differ - gap) / 2, 1 - differ], 2000
    )
    assert np.mean([stats.sign_test(a, b) < 0.05 for a, b, _ in draws]) == pytest.approx(
        0.8, abs=0.06
    )
    assert stats.detectable_gap(5, disagreement) is None


@quick
@given(st.lists(st.integers(1, 200), min_size=16, max_size=16))
def test_elo_expects_each_model_to_win_as_often_as_it_did(cells):
    wins = np.reshape(cells, (4, 4)) * (1 - np.eye(4))
    ratings, regularized = fit_elo(wins)
    chance = 1 / (1 + 10 ** (-np.subtract.outer(ratings, ratings) / 400))
    assert not regularized
    assert np.mean(ratings) == pytest.approx(1000)
    assert ((wins + wins.T) * chance).sum(axis=1) == pytest.approx(wins.sum(axis=1), abs=1e-3)


def test_elo_is_finite_and_flagged_when_a_model_never_wins_or_never_loses():
    wins = count_wins(np.array([[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0]]))
    (best, left, right, worst), regularized = fit_elo(wins, anchor=1)
    assert regularized
    assert 2000 > best > left == 1000 > worst > 0
    assert right == pytest.approx(left)
    assert win_rates(wins) == [1, 0.4, 0.4, 0]


def test_identical_models_are_level():
    wins = count_wins(np.array([[1, 0], [1, 0]]))
    assert fit_elo(wins) == ([1000, 1000], True)
    assert win_rates(wins) == [0.5, 0.5]
