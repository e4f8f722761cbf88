"""An episode's metrics from the env's `info`: its success, and the keys that `env.log` names."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from runner.core.arrays import to_host
from runner.core.errors import InputError, tell

Reduction = Literal["sum", "mean", "last"]
#: By key of `info`, how an episode's values become one.
Log = Mapping[str, Reduction]

SUCCESS = "success"
#: The keys that say whether an episode succeeded. The first that is given counts.
SUCCESS_KEYS = ("is_success", "success")
#: Stands for the total of an episode that began before its key was logged. Like any infinity, it is left out of rows.
UNKNOWN = math.inf
_TAKEN = ("return", "length", "count", "capped")


class NoNumberError(Exception):
    """Its text completes "The env gave ..."."""

    def __init__(self, key: str, value: Any) -> None:
        shown = " ".join(repr(value).split())[:80]
        super().__init__(f"info[{key!r}] = {shown}, where env.log.{key} needs one number for each copy")


@dataclass(slots=True)
class Accumulator:
    """The values of one key in a running episode."""

    total: float = 0.0
    count: int = 0
    last: float = math.nan

    def add(self, value: float) -> None:
        self.total, self.count, self.last = self.total + value, self.count + 1, value

    def reduced(self, how: Reduction) -> float:
        return self.total if how == "sum" else self.last if how == "last" else self.total / self.count


def check_log(log: Log, where: str) -> None:
    for key in sorted(log.keys() & _TAKEN):
        raise InputError(
            f"{where}.log.{key} would replace Runner's own metric {key}. Rename that key in the env's info."
        )


def read_info(info: Mapping[str, Any], log: Log, ended: bool) -> dict[str, float]:
    """What one step's `info` adds to the metrics. None and NaN are as no value."""
    values = {}
    for key in log:
        if (value := _number(info.get(key))) is None:
            raise NoNumberError(key, info[key])
        if not math.isnan(value):
            values[key] = value
    for key in SUCCESS_KEYS if ended and SUCCESS not in log else ():
        if (value := _number(info.get(key))) is None:
            warn_of_unreadable_success(key)
        elif not math.isnan(value):
            values.setdefault(SUCCESS, value)
    return values


def counts_as_zero(key: str, log: Log) -> bool:
    """Whether an episode without a value has 0. Many envs report only successes, and costs only where they arise."""
    return log.get(key) == "sum" or (key == SUCCESS and key not in log)


def warn_of_unreported(log: Log, reported: Collection[str], episodes: int) -> None:
    for key in (key for key in log if key not in reported):
        tell(
            f"env.log.{key} has logged nothing: no step of {episodes:,} episodes had a number in info[{key!r}].\n"
            "Check the name against the info that the env's step returns.",
            "warning",
        )


@functools.cache
def warn_of_unreadable_success(key: str) -> None:
    tell(f"info[{key!r}] is not one number or truth value for each copy, so it is not logged as success.", "warning")


def _number(value: Any) -> float | None:
    """NaN for no value, and None for one that is no number."""
    if value is None:
        return math.nan
    if isinstance(value, float | int | np.floating | np.integer | np.bool_):
        return float(value)
    array = to_host(value) if hasattr(value, "shape") else None
    return float(array.item()) if array is not None and array.size == 1 and array.dtype.kind in "biuf" else None
