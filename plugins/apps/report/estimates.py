"""Estimates with 95% intervals, after Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

A sample is a sequence of strata, one for each task: an array with one score for each seed.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

Sample = Sequence[np.ndarray]

#: Fewer runs than this can all miss an outcome that is common enough to move the IQM.
ENOUGH_SEEDS = 10
#: With fewer runs than this, that happens too often for any interval to allow for it.
FEWEST_SEEDS = 5
_TAIL = 0.025
_RESAMPLES = 5000


class Estimate(NamedTuple):
    """`low` and `high` are NaN where there are too few seeds to judge the spread by."""

    value: float
    low: float
    high: float

    def joined(self, other: "Estimate") -> "Estimate":
        """With an interval that holds the other's too. None stays none."""
        return Estimate(self.value, min(self.low, other.low), max(self.high, other.high))


def iqm(sample: Sample) -> float:
    """The mean of the middle half. Every task weighs the same, however many seeds it has."""
    return float(_middle_mean(sample, [np.full(len(it), 1 / len(it)) for it in sample]))


def iqm_estimate(sample: Sample, ends: Sequence[tuple[float, float]] = ()) -> Estimate:
    """`ends` are the lowest and the highest score that each task is known to give.

    A few runs may all have missed a common outcome, such as a failure to learn. Their interval therefore also holds
    the IQM with as large a share of the runs at either end as they would miss one time in twenty.
    """
    found, runs = _iqm_from_spread(sample), sum(map(len, sample))
    if not ends or math.isnan(found.low) or runs >= ENOUGH_SEEDS:
        return found
    missed = 1 - (2 * _TAIL) ** (1 / runs)
    weights = [np.append(np.full(len(it), (1 - missed) / len(it)), missed) for it in sample]
    low, high = (float(_middle_mean(list(map(np.append, sample, end)), weights)) for end in zip(*ends, strict=True))
    return found.joined(Estimate(found.value, low, high))


def _iqm_from_spread(sample: Sample) -> Estimate:
    """Student's t interval on the standard error of a stratified bootstrap, joined with the bootstrap's percentiles.

    The percentiles follow a skew, but never reach beyond the scores, which few seeds need. The degrees of freedom are
    those of the smallest stratum, as one task may hold all the variance.
    """
    value, fewest, scores = iqm(sample), _fewest(sample), np.concatenate(sample)
    tied = not any(np.ptp(it) for it in sample)
    if fewest < 2 or len(scores) < (ENOUGH_SEEDS if tied else FEWEST_SEEDS):
        return Estimate(value, math.nan, math.nan)
    ordered = [np.sort(it) for it in sample]
    if len(ordered) == 1:
        again = _redrawn_middle(fewest) @ ordered[0]
    else:
        again = _middle_mean(ordered, [_redraws(len(it), task) for task, it in enumerate(ordered)])
    reach = _student(fewest - 1, _TAIL) * math.sqrt(fewest / (fewest - 1)) * float(again.std())
    low, high = _percentiles(again, sample, _TAIL)
    return Estimate(value, min(low, value - reach), max(high, value + reach))


def improvement(first: Sample, second: Sample, comparisons: int = 1) -> Estimate:
    """The chance that a run of `first` beats one of `second` on a task picked at random. A tie counts a half.

    The bootstrap alone claims certainty whenever the samples do not overlap, so its interval is joined with Newcombe's.
    It is widened so that the intervals of all the `comparisons` hold together (Bonferroni).
    """
    wins = [(np.sign(np.sort(a)[:, None] - np.sort(b)) + 1) / 2 for a, b in zip(first, second, strict=True)]
    value = float(np.mean([table.mean() for table in wins]))
    if _fewest([*first, *second]) < 2:
        return Estimate(value, math.nan, math.nan)
    redrawn = [(_redraws(len(it), 2 * task), it, _redraws(it.shape[1], 2 * task + 1)) for task, it in enumerate(wins)]
    again = np.mean([np.vecdot(rows @ table, columns) for rows, table, columns in redrawn], 0)
    tail = _TAIL / comparisons
    bounds = [*_percentiles(again, [*first, *second], tail), *_score_interval(value, [it.shape for it in wins], tail)]
    return Estimate(value, max(min(bounds), 0.0), min(max(bounds), 1.0))


def profile(sample: Sample, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that reach each threshold, and its Clopper-Pearson bounds: `[3, threshold]`."""
    share = np.mean([(it[:, None] >= thresholds).mean(0) for it in sample], 0)
    runs = len(sample) ** 2 / sum(1 / len(it) for it in sample)
    reached, missed = share * runs, (1 - share) * runs
    low, high = stats.beta.ppf(_TAIL, reached, missed + 1), stats.beta.ppf(1 - _TAIL, reached + 1, missed)
    return np.array([share, np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)])


def _middle_mean(sample: Sample, weights: Sequence[np.ndarray]) -> np.ndarray:
    """`weights` are `[..., seed]` for each task, and sum to 1 in each."""
    scores = np.concatenate(sample)
    order = scores.argsort(kind="stable")
    return _middle(np.concatenate(weights, -1)[..., order] / len(sample)) @ scores[order]


def _middle(weights: np.ndarray) -> np.ndarray:
    """What each of some rising scores counts for in the mean of their middle half."""
    # A score that straddles a quartile counts in part, so that the estimate moves smoothly with the seeds.
    return 2 * np.diff(weights.cumsum(-1).clip(0.25, 0.75), prepend=0.25)


@functools.lru_cache(16)
def _redrawn_middle(seeds: int) -> np.ndarray:
    """On one task these do not depend on the scores, so all the slices of all the curves share them."""
    return _middle(_redraws(seeds, 0))


@functools.lru_cache(16)
def _redraws(seeds: int, stratum: int) -> np.ndarray:
    """The share that each seed has in each resample: `[resample, seed]`."""
    return np.random.default_rng(stratum).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES) / seeds


@functools.cache
def _student(freedom: int, tail: float) -> float:
    return float(stats.t.isf(tail, freedom))


def _percentiles(again: np.ndarray, sample: Sample, tail: float) -> tuple[float, float]:
    """Expanded percentiles (Hesterberg 2015): plain ones are too narrow for few seeds, as z is in place of t."""
    fewest, freedom = _fewest(sample), sum(len(it) - 1 for it in sample)
    tail = float(special.ndtr(-math.sqrt(fewest / (fewest - 1)) * _student(freedom, tail)))
    low, high = np.quantile(again, [tail, 1 - tail])
    return float(low), float(high)


def _score_interval(value: float, shapes: Sequence[tuple[int, ...]], tail: float) -> tuple[float, float]:
    """Every chance under which `value` is no surprise (Newcombe 2006, method 5), with a continuity correction."""
    chance = np.linspace(0, 1, 2001)
    overlap = (1 - chance) / (2 - chance) + chance / (1 + chance)
    variance = sum(chance * (1 - chance) * (1 + ((m + n) / 2 - 1) * overlap) / (m * n) for m, n in shapes)
    half_step = max(0.5 / (m * n) for m, n in shapes)
    reach = (special.ndtri(1 - tail) * np.sqrt(variance) + half_step) / len(shapes)
    plausible = [value, *chance[abs(chance - value) <= reach]]
    return float(min(plausible)), float(max(plausible))


def _fewest(sample: Sample) -> int:
    return min(map(len, sample))
