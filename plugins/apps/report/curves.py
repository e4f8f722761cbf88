"""Learning curves: each run's metric in equal slices, and a group's IQM in each."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import runner
from runner import provisional

from .estimates import iqm_estimate

TRAINING_RETURN = "episode/return"
_SLICES = 50


class Series(NamedTuple):
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray
    #: How many values each is the mean of.
    weights: np.ndarray


class Band(NamedTuple):
    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray
    #: Each seed's own curve: `[seed, slice]`.
    seeds: np.ndarray


def read_series(folder: runner.RunFolder, metric: str) -> Series:
    """The main stage's points. With several behaviours, a key without a behaviour's name stands for all of theirs."""
    own, others = array("d"), array("d")
    for row, _ in folder.metrics():
        for key, value in row.items() if row.get("stage", "train") == "train" else ():
            if (key == metric or key.endswith(f"/{metric}")) and isinstance(value, int | float):
                point = (row["step"], row.get("seconds", 0), value, provisional.weight_of(row, key))
                (own if key == metric else others).extend(point)
    return Series(*np.array(own or others).reshape(-1, 4).T)


def band(runs: Sequence[Series], axis: str) -> Band:
    """It starts once every run has a value. A run keeps its last value through empty slices and after its end."""
    end = max(getattr(run, axis).max() for run in runs)
    edges = np.linspace(0, end, _SLICES + 1)[1:]
    table = np.array([_sliced(getattr(run, axis), run, edges) for run in runs])
    complete = ~np.isnan(table).any(0)
    columns = table.T[complete]
    # A run that was not drawn might be no better than any was so far.
    lowest = np.minimum.accumulate(columns.min(1))
    estimates = [iqm_estimate([it], [(low, it.max())]) for it, low in zip(columns, lowest, strict=True)]
    centre, low, high = np.array(estimates).T
    return Band(edges[complete], centre, low, high, table[:, complete])


def _sliced(x: np.ndarray, run: Series, edges: np.ndarray) -> np.ndarray:
    index = np.searchsorted(edges, x).clip(max=len(edges) - 1)
    counts, sums = (np.bincount(index, it, len(edges)) for it in (run.weights, run.weights * run.values))
    means = np.where(counts > 0, sums / counts.clip(min=1), np.nan)
    return means[np.maximum.accumulate(np.where(counts > 0, np.arange(len(edges)), 0))]
