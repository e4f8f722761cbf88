"""Learning curves: each run's metric at common points, and a group's IQM at each."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import runner
from runner import provisional

from .estimates import iqm, iqm_estimate

TRAINING_RETURN = "episode/return"
_SLICES = 50
#: Seeds that were all evaluated at the same steps are drawn at those, up to so many.
_MOST_EVALUATIONS = 200


class Series(NamedTuple):
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray
    #: How many values each is the mean of.
    weights: np.ndarray
    #: Whether each value is that of one policy, and so stands at its own step.
    evaluated: bool = False
    #: Whether the run has more to come.
    unfinished: bool = False
    #: Every metric that the run has.
    metrics: frozenset[str] = frozenset()

    @property
    def last(self) -> float:
        """The last evaluation, or the mean over the last tenth of the steps."""
        late = self.steps >= self.steps.max() * (1 if self.evaluated else 0.9)
        return float(np.average(self.values[late], weights=self.weights[late]))


class Band(NamedTuple):
    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray
    #: Each seed's own curve, `[seed, point]`. It is NaN where an unfinished run has not yet been.
    seeds: np.ndarray


def read_series(folder: runner.RunFolder, metric: str) -> Series:
    """The main stage's points. With several behaviours, a key without a behaviour's name stands for all of theirs.

    Evaluations during training end with the final one.
    """
    evaluated = "/eval/" in f"/{metric}"
    final = f"/{metric}".replace("/eval/", "/final/", 1)[1:] if evaluated else None
    own, others, keys = array("d"), array("d"), set[str]()
    for row, _ in folder.metrics():
        if row.get("stage", "train") != "train":
            continue
        if not keys.issuperset(row):
            keys.update(row)
        for key, value in row.items():
            if key == metric or key.endswith(f"/{metric}") or (key == final and own and own[-4] < row["step"]):
                point = (row["step"], row.get("seconds", 0), value, provisional.weight_of(row, key))
                (own if key in (metric, final) else others).extend(point if isinstance(value, int | float) else ())
    steps, seconds, values, weights = np.array(own or others).reshape(-1, 4).T
    return Series(steps, seconds, values, weights, evaluated, metrics=frozenset(keys - set(provisional.ROW_KEYS)))


def seed_curves(runs: Sequence[Series], axis: str, smooth: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The points, and each run's values there. They start once every finished run has a value.

    A finished run keeps its last value through empty slices and after its end.
    """
    xs = [getattr(run, axis) for run in runs]
    end = max(x.max() for x in xs)
    if runs[0].evaluated:
        points = np.unique(np.concatenate(xs))
        if len(points) > min(max(map(len, xs)), _MOST_EVALUATIONS):
            points = np.unique(np.linspace(max(x.min() for x in xs), end, _SLICES + 1))
        table = np.array([_between(x, run, points) for x, run in zip(xs, runs, strict=True)])
    else:
        points = np.linspace(0, end, _SLICES + 1)[1:]
        table = np.array([_sliced(x, run, points) for x, run in zip(xs, runs, strict=True)])
    for row, x, run in zip(table, xs, runs, strict=True):
        if run.unfinished:
            row[np.searchsorted(points, x.max()) + 1 :] = np.nan
    known = ~np.isnan(table)
    kept = known[[not run.unfinished for run in runs]].all(0) & known.any(0)
    return points[kept], np.array([_smoothed(row, smooth) for row in table[:, kept]])


def band(runs: Sequence[Series], axis: str, smooth: int = 1, as_range: bool = False) -> Band:
    """Its ends are the IQM's 95% interval, or `as_range` the lowest and the highest seed."""
    points, table = seed_curves(runs, axis, smooth)
    columns = [it[~np.isnan(it)] for it in table.T]
    if as_range:
        ends = [(iqm([it]), *((it.min(), it.max()) if len(it) > 1 else (np.nan, np.nan))) for it in columns]
        centre, low, high = np.array(ends).T
        return Band(points, centre, low, high, table)
    # A run that was not drawn might be no better than any was so far.
    lowest = np.minimum.accumulate([it.min() for it in columns])
    estimates = [iqm_estimate([it], [(low, it.max())]) for it, low in zip(columns, lowest, strict=True)]
    centre, low, high = np.array(estimates).T
    return Band(points, centre, low, high, table)


def _sliced(x: np.ndarray, run: Series, edges: np.ndarray) -> np.ndarray:
    index = np.searchsorted(edges, x).clip(max=len(edges) - 1)
    counts, sums = (np.bincount(index, it, len(edges)) for it in (run.weights, run.weights * run.values))
    means = np.where(counts > 0, sums / counts.clip(min=1), np.nan)
    return means[np.maximum.accumulate(np.where(counts > 0, np.arange(len(edges)), 0))]


def _between(x: np.ndarray, run: Series, points: np.ndarray) -> np.ndarray:
    """Straight lines between evaluations. Several behaviours' values at one step are averaged."""
    places, index = np.unique(x, return_inverse=True)
    return np.interp(points, places, np.bincount(index, run.values) / np.bincount(index), left=np.nan)


def _smoothed(row: np.ndarray, window: int) -> np.ndarray:
    """The window narrows towards both ends, so that the curve does not lag, and starts and ends where the run did."""
    known = np.flatnonzero(~np.isnan(row))
    values, row = row[known], row.copy()
    for at, place in enumerate(known) if window > 1 else ():
        reach = min(window // 2, at, len(known) - 1 - at)
        row[place] = values[at - reach : at + reach + 1].mean()
    return row
