"""The metrics from `info` for all copies of a batched simulator at once, on its own device."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.core.arrays import Array, beside, library, to_host
from runner.envs.episode_metrics import SUCCESS, SUCCESS_KEYS, UNKNOWN, Log, NoNumberError, warn_of_unreadable_success
from runner.envs.vector.reader import VectorReader


def read_batch_info(reader: VectorReader, info: Mapping[str, Any], log: Log, ended: Array) -> dict[str, Array]:
    """What one step's `info` adds to the metrics: for each `[copy]`, with NaN where a copy gave no value."""
    values = {key: it for key in log if (it := _column(reader, info, key, ended)) is not None}
    for key in SUCCESS_KEYS if SUCCESS not in log else ():
        try:
            if (column := _column(reader, info, key, ended)) is not None:
                xp, earlier = library(column), values.get(SUCCESS, column)
                values[SUCCESS] = xp.where(ended, xp.where(xp.isnan(earlier), column, earlier), math.nan)
        except NoNumberError:
            warn_of_unreadable_success(key)
    return values


def _column(reader: VectorReader, info: Mapping[str, Any], key: str, ended: Array) -> Array | None:
    """After a same-step reset, a copy's `info` is that of its next episode, and the step's own is in `final_info`."""
    if not isinstance(final := info.get("final_info"), Mapping):
        return _numbers(reader, info, key)
    last, others = _numbers(reader, final, key), _numbers(reader, info, key)
    if last is None and others is None:
        return None
    return library(ended).where(ended, math.nan if last is None else last, math.nan if others is None else others)


def _numbers(reader: VectorReader, info: Mapping[str, Any], key: str) -> Array | None:
    if info.get(key) is None:
        return None
    try:
        values: Array = reader.value(info, key, math.nan, "float64")
        return values.reshape(reader.copies)
    except (ValueError, TypeError, RuntimeError):
        raise NoNumberError(key, info[key]) from None


class BatchAccumulators:
    """For each key of `env.log`, its total, count and last value in each copy's running episode."""

    def __init__(self, log: Log, like: Array) -> None:
        self.log, self._zeros = log, beside(np.zeros(len(like)), like)
        self.forget()

    def forget(self) -> None:
        self._running = dict.fromkeys(self.log, (self._zeros,) * 3)

    def add(self, values: dict[str, Array], valid: Array, ended: Array) -> dict[str, Array]:
        """Each metric as it is after this step. Nothing here waits for the device."""
        xp, metrics = library(ended), dict(values)
        for key, (total, count, last) in self._running.items():
            if (value := values.get(key)) is not None:
                given = valid & ~xp.isnan(value)
                total, count, last = total + xp.where(given, value, 0), count + given, xp.where(given, value, last)
            metrics[key] = self._reduced(key, total, count, last)
            self._running[key] = (xp.where(ended, 0, total), xp.where(ended, 0, count), last)
        return metrics

    def running(self) -> dict[str, Array]:
        return {key: self._reduced(key, *it) for key, it in self._running.items()}

    def save(self) -> dict[str, list[np.ndarray]]:
        return {key: list(map(to_host, it)) for key, it in self._running.items()}

    def load(self, saved: Mapping[str, list[np.ndarray]], lengths: np.ndarray) -> None:
        unknown = [np.where(lengths > 0, UNKNOWN, 0.0), lengths.clip(max=1.0), np.where(lengths > 0, UNKNOWN, 0.0)]
        for key in self.log:
            total, count, last = (beside(np.array(it, float), self._zeros) for it in saved.get(key, unknown))
            self._running[key] = (total, count, last)

    def _reduced(self, key: str, total: Array, count: Array, last: Array) -> Array:
        how = self.log[key]
        value = total if how == "sum" else last if how == "last" else total / count.clip(1)
        return library(count).where(count > 0, value, math.nan)
