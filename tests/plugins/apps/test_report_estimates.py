"""The report's estimates, against known answers and against simulated scores whose truth is known."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from runner_plugins.apps.report.estimates import improvement, iqm, iqm_estimate, profile

#: How the scores of one task may be spread.
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "some seeds fail": lambda rng, size: rng.normal(size=size) * 0.3 + 4 * (rng.random(size) < 0.7),
    "nearly half fail": lambda rng, size: rng.normal(size=size) * 0.3 + 4 * (rng.random(size) < 0.58),
    "capped": lambda rng, size: np.minimum(rng.normal(size=size), 0.2),
}
SCORES = st.lists(st.integers(-100, 100), min_size=2, max_size=12).map(np.array)


def coverage(shape, tasks, seeds, trials):
    """How often each kind of interval holds the value that SciPy finds in 100,000 runs of each task."""
    rng = np.random.default_rng(0)

    def draw(size, lead=0.0, spread=1.0):
        return [spread * SHAPES[shape](rng, size) + 0.5 * task + lead for task in range(tasks)]

    ours, theirs = draw(100_000), draw(100_000, -0.5, 0.5)
    middle, median = stats.trim_mean(np.concatenate(ours), 0.25), np.quantile(np.concatenate(ours), [0.3])
    chance = np.mean([stats.mannwhitneyu(a, b).statistic / 1e10 for a, b in zip(ours, theirs, strict=True)])
    truth = np.array([middle, chance, (np.concatenate(ours) >= median).mean()])
    starts, held = np.quantile(ours, 0.15, axis=1), []
    for _ in range(trials):
        sample = draw(seeds)
        # A report knows the return at the start of training, and the best run.
        ends = [(min(start, it.min()), it.max()) for start, it in zip(starts, sample, strict=True)]
        found = np.array(
            [iqm_estimate(sample, ends), improvement(sample, draw(seeds, -0.5, 0.5)), profile(sample, median)[:, 0]]
        )
        # Where there is no interval, nothing false is claimed.
        held.append(~((found[:, 1] > truth) | (truth > found[:, 2])))
    return dict(zip(("iqm", "improvement", "profile"), np.mean(held, 0).tolist(), strict=True))


def test_known_answers():
    assert iqm([np.array([1, 2, 3, 4, 5, 6, 7, 100])]) == pytest.approx(4.5)
    assert improvement([np.array([1, 2, 3])], [np.array([2, 2, 0])]).value == pytest.approx(2 / 3)
    share, low, high = profile([np.arange(10)], np.array([7]))[:, 0]
    assert (share, low, high) == pytest.approx((0.3, *stats.binomtest(3, 10).proportion_ci()))


@given(SCORES)
def test_iqm_is_the_trimmed_mean_of_the_scores_taken_four_times(scores):
    assert iqm([scores]) == pytest.approx(stats.trim_mean(np.repeat(scores, 4), 0.25))


@given(SCORES, SCORES)
def test_a_task_with_more_seeds_weighs_no_more(first, second):
    assert iqm([np.tile(first, 3), second]) == pytest.approx(iqm([first, second]))


def test_seeds_are_drawn_again_within_their_task():
    assert iqm_estimate([np.zeros(5), np.ones(5)]) == pytest.approx((0.5, 0.5, 0.5))


def test_three_wins_out_of_three_prove_nothing_and_five_do():
    """Mann and Whitney's exact two-sided p is 0.1 and 0.008."""
    assert improvement([np.arange(3) + 10], [np.arange(3)]).low < 0.5
    assert 0.5 < improvement([np.arange(5) + 10], [np.arange(5)]).low < 1


def test_one_seed_gives_no_interval():
    assert math.isnan(iqm_estimate([np.array([3.0]), np.array([1.0, 2.0])]).low)


def test_the_iqm_has_an_interval_from_five_runs_unless_they_all_tie():
    assert [math.isnan(iqm_estimate([np.arange(seeds)]).low) for seeds in (2, 3, 4, 5)] == [True, True, True, False]
    assert math.isnan(iqm_estimate([np.full(5, 500)]).low)


@pytest.mark.parametrize(("shape", "seeds"), [("some seeds fail", 5), ("normal", 10)])
def test_intervals_hold_the_truth(shape, seeds):
    assert min(coverage(shape, tasks=1, seeds=seeds, trials=300).values()) >= 0.92


def test_among_six_equal_groups_a_difference_is_seldom_found_unless_the_correction_is_left_out():
    def false_findings(comparisons):
        studies = np.random.default_rng(0).normal(size=(60, 6, 10))
        chances = ([improvement([a], [b], comparisons) for a, b in itertools.combinations(it, 2)] for it in studies)
        return np.mean([any(not low <= 0.5 <= high for _, low, high in study) for study in chances])

    assert false_findings(15) <= 0.05 < false_findings(1)


def test_intervals_are_not_much_wider_than_they_need_be():
    """The IQM of n standard normal scores has a variance of 1.195 / n."""
    estimates = [iqm_estimate([scores]) for scores in np.random.default_rng(0).normal(size=(50, 10))]
    assert np.mean([high - low for _, low, high in estimates]) < 1.35 * 2 * 1.96 * math.sqrt(0.1195)


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_intervals_from_ten_seeds_hold_the_truth_for_every_shape(shape, tasks):
    found = coverage(shape, tasks, seeds=10, trials=1000)
    print(shape, tasks, found)
    assert min(found.values()) >= 0.92


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "seeds"), [(1, 5), (1, 7), (3, 3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_intervals_that_few_seeds_get_hold_the_truth(shape, tasks, seeds):
    found = coverage(shape, tasks, seeds, trials=1000)
    print(shape, tasks, seeds, found)
    assert min(found.values()) >= 0.92
