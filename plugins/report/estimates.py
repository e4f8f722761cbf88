"""Estimates with 95% intervals, after Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

A sample is a sequence of strata, one for each task: an array with one score for each seed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

Sample = Sequence[np.ndarray]

#: With fewer seeds than this, the intervals miss the truth more often than they say.
ENOUGH_SEEDS = 10
_TAIL = 0.025
_RESAMPLES = 5000
_MOST_CELLS = 4_000_000


class Estimate(NamedTuple):
    """`low` and `high` are NaN where one seed leaves nothing to judge the spread by."""

    value: float
    low: float
    high: float


def iqm(sample: Sample) -> np.ndarray:
    """The mean of the middle half, along the last axis. Every task weighs the same, however many seeds it has."""
    scores = np.concatenate(sample, -1)
    weights = np.concatenate([np.full(it.shape[-1], 1 / it.shape[-1] / len(sample)) for it in sample])
    order = scores.argsort(-1)
    # A score that straddles a quartile counts in part, so that the estimate moves smoothly with the seeds.
    shares = np.diff(weights[order].cumsum(-1).clip(0.25, 0.75), prepend=0.25)
    return 2 * (shares * np.take_along_axis(scores, order, -1)).sum(-1)


def iqm_estimate(sample: Sample, resamples: int = _RESAMPLES) -> Estimate:
    """With a stratified bootstrap interval: seeds are drawn again within each task."""
    value = float(iqm(sample))
    if _fewest(sample) < 2:
        return Estimate(value, math.nan, math.nan)
    rng = np.random.default_rng(0)
    size = max(_MOST_CELLS // sum(map(len, sample)), 1)
    sizes = [min(size, resamples - start) for start in range(0, resamples, size)]
    again = np.concatenate([iqm([rng.choice(np.sort(it), (count, len(it))) for it in sample]) for count in sizes])
    return Estimate(value, *_percentiles(again, sample))


def improvement(first: Sample, second: Sample) -> Estimate:
    """The chance that a run of `first` beats one of `second` on a task picked at random. A tie counts a half.

    The bootstrap alone claims certainty whenever the samples do not overlap, so its interval is joined with Newcombe's.
    """
    wins = [(np.sign(np.sort(a)[:, None] - np.sort(b)) + 1) / 2 for a, b in zip(first, second, strict=True)]
    value = float(np.mean([table.mean() for table in wins]))
    if _fewest([*first, *second]) < 2:
        return Estimate(value, math.nan, math.nan)
    rng = np.random.default_rng(0)

    def redrawn(count: int) -> np.ndarray:
        return rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count

    again = np.mean([(redrawn(len(it)) @ it * redrawn(it.shape[1])).sum(1) for it in wins], 0)
    bounds = [*_percentiles(again, [*first, *second]), *_score_interval(value, [it.shape for it in wins])]
    return Estimate(value, max(min(bounds), 0.0), min(max(bounds), 1.0))


def profile(sample: Sample, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that reach each threshold, and its Clopper-Pearson bounds: `[3, threshold]`."""
    share = np.mean([(it[:, None] >= thresholds).mean(0) for it in sample], 0)
    runs = len(sample) ** 2 / sum(1 / len(it) for it in sample)
    reached, missed = share * runs, (1 - share) * runs
    low, high = stats.beta.ppf(_TAIL, reached, missed + 1), stats.beta.ppf(1 - _TAIL, reached + 1, missed)
    return np.array([share, np.nan_to_num(low, nan=0), np.nan_to_num(high, nan=1)])


def _percentiles(again: np.ndarray, sample: Sample) -> tuple[float, float]:
    """Expanded percentiles (Hesterberg 2015): plain ones are too narrow for few seeds, as z is in place of t."""
    fewest, freedom = _fewest(sample), sum(len(it) - 1 for it in sample)
    tail = stats.norm.cdf(math.sqrt(fewest / (fewest - 1)) * stats.t.ppf(_TAIL, freedom))
    low, high = np.quantile(again, [tail, 1 - tail])
    return float(low), float(high)


def _score_interval(value: float, shapes: Sequence[tuple[int, ...]]) -> tuple[float, float]:
    """Every chance under which `value` is no surprise (Newcombe 2006, method 5), with a continuity correction."""
    chance = np.linspace(0, 1, 2001)
    overlap = (1 - chance) / (2 - chance) + chance / (1 + chance)
    variance = sum(chance * (1 - chance) * (1 + ((m + n) / 2 - 1) * overlap) / (m * n) for m, n in shapes)
    half_step = max(0.5 / (m * n) for m, n in shapes)
    reach = (stats.norm.ppf(1 - _TAIL) * np.sqrt(variance) + half_step) / len(shapes)
    plausible = [value, *chance[abs(chance - value) <= reach]]
    return float(min(plausible)), float(max(plausible))


def _fewest(sample: Sample) -> int:
    return min(map(len, sample))
