"""An env parameter as a lesson declares it: a constant, or a mapping that names how it is drawn for each episode."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import runner
from runner import InputError

Sampler = Callable[[np.random.Generator], Any]

_FORMS = {
    "uniform": "[LOW, HIGH]",
    "integers": "[LOW, HIGH], in whole numbers",
    "gaussian": "[MEAN, STD]",
    "ranges": "[[LOW, HIGH], [LOW, HIGH], ...]",
    "constant": "any value",
}


def sampler(declared: Any, key: str) -> Sampler:
    """`key` says where it stands, for errors."""
    if not isinstance(declared, dict):
        return functools.partial(_constant, declared)
    kind = str(next(iter(declared), "")).lower()
    if len(declared) != 1 or kind not in _FORMS:
        raise InputError(
            f"{key} must be a constant, or a mapping with one key such as {{uniform: [0, 1]}}, not {declared}."
            f"{runner.suggest(kind, _FORMS.keys() - {kind})}\nThe keys are: {', '.join(_FORMS)}"
        )
    (given,) = declared.values()
    if kind == "constant":
        return functools.partial(_constant, given)
    pairs = given if kind == "ranges" and isinstance(given, list) and given else [given]
    if not all(_is_pair(pair, int if kind == "integers" else int | float) for pair in pairs):
        raise InputError(f"{key}.{kind} must be {_FORMS[kind]}, not {given!r}.")
    if kind == "gaussian":
        if given[1] < 0:
            raise InputError(f"{key}.gaussian must be [MEAN, STD] with STD at least 0, not {given}.")
        return functools.partial(_gaussian, *given)
    if any(low > high for low, high in pairs):
        raise InputError(f"{key}.{kind} must give LOW before HIGH, not {given}.")
    return functools.partial(_integer, *given) if kind == "integers" else functools.partial(_in_ranges, pairs)


def _is_pair(pair: Any, number: Any) -> bool:
    is_two = isinstance(pair, list) and len(pair) == 2
    return is_two and all(isinstance(it, number) and not isinstance(it, bool) and math.isfinite(it) for it in pair)


def _constant(value: Any, rng: np.random.Generator) -> Any:
    # The env may change a list in place.
    return copy.deepcopy(value)


def _integer(low: int, high: int, rng: np.random.Generator) -> int:
    return int(rng.integers(low, high, endpoint=True))


def _gaussian(mean: float, std: float, rng: np.random.Generator) -> float:
    return float(rng.normal(mean, std))


def _in_ranges(ranges: list[list[float]], rng: np.random.Generator) -> float:
    """Uniform over them all: a range is chosen by its length."""
    lengths = np.array([high - low for low, high in ranges], float)
    low, high = ranges[rng.choice(len(ranges), p=lengths / lengths.sum() if lengths.any() else None)]
    return float(rng.uniform(low, high))
