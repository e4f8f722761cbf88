"""Any action of fixed size as one array: first its choices, counted from 0, then its continuous values.

A single choice is a scalar. A continuous value with both bounds is given from −1 to 1, and mapped onto them.
"""

import functools
import itertools
import operator
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.arrays import Array
from runner.core.errors import InputError, RunError
from runner.core.observations import Path, at, leaves

_MOST_CHOICES = 100_000
# Envs often write the largest float32 where they mean no bound.
_UNBOUNDED = 1e30


class ActionCodec:
    def __init__(self, space: gym.Space[Any]) -> None:
        self.space = space
        found = list(leaves(space, "action"))
        reals = [(path, leaf) for path, leaf in found if np.issubdtype(leaf.dtype, np.floating)]
        wholes = [(path, leaf) for path, leaf in found if not np.issubdtype(leaf.dtype, np.floating)]
        ranges = [_range(leaf) for _, leaf in wholes]
        #: The number of options in each choice.
        self.choices = tuple(int(size) for _, sizes in ranges for size in sizes)
        self.starts = np.array([start for starts, _ in ranges for start in starts], np.int64)
        self.low = np.array([bound for _, leaf in reals for bound in leaf.low.flat], np.float64)
        self.high = np.array([bound for _, leaf in reals for bound in leaf.high.flat], np.float64)
        #: The number of continuous values.
        self.continuous = len(self.low)
        if sum(self.choices) > _MOST_CHOICES or not (self.choices or self.continuous):
            raise InputError(f"The action space {space} must have from 1 to {_MOST_CHOICES:,} options, or be real.")
        has_bounds = (self.low > -_UNBOUNDED) & (self.high < _UNBOUNDED)
        self.bounded = bool(has_bounds.all())
        low, high = np.where(has_bounds, self.low, -1), np.where(has_bounds, self.high, 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2
        if self.continuous:
            self.kind = "mixed" if self.choices else "continuous"
        else:
            self.kind = "discrete" if len(self.choices) == 1 else "multi-discrete"
        self.shape = () if self.kind == "discrete" else (len(self.choices) + self.continuous,)
        self.dtype = np.dtype(np.float32 if self.continuous else np.int64)
        #: Where each leaf of the space stands in the array.
        self.columns: dict[Path, slice] = {}
        end = 0
        for path, leaf in wholes + reals:
            self.columns[path] = slice(end, end := end + int(np.prod(leaf.shape)))
        #: The options of a Discrete space that have been decoded so far.
        self._options: dict[int, Any] | None = {} if isinstance(space, gym.spaces.Discrete) else None

    def check(self, actions: Any, observations: Array) -> None:
        """Refuse what is not an agent's actions for a batch."""
        shape = (rows := len(observations), *self.shape)
        if type(actions) is np.ndarray is type(observations) and actions.dtype is self.dtype and actions.shape == shape:
            return
        if not isinstance(actions, type(observations)):
            raise RunError(f"The agent gave its actions as a {type(actions).__name__}. They must be a NumPy array.")
        if actions.shape != shape:
            raise RunError(
                f"The agent gave actions of the shape {list(actions.shape)}. "
                f"For {rows} observations and {self.space} it must be {list(shape)}."
            )
        if not self.continuous and isinstance(actions, np.ndarray) and actions.dtype.kind == "f":
            raise RunError(f"The agent gave actions of the type {actions.dtype}. For {self.space} they must be int64.")

    def possible(self, masks: Array) -> Array:
        """For each row of `masks`, whether it allows an option of every choice."""
        pairs = itertools.pairwise(itertools.accumulate(self.choices, initial=0))
        return functools.reduce(operator.and_, [masks[..., start:end].any(-1) for start, end in pairs])

    def decode(self, action: Any) -> Any:
        """The env's own form of `action`, always inside its space, and of the type that its `sample` gives."""
        if self._options is not None:
            option = self._options.get(int(action))
            return self._first_of(int(action), self._options) if option is None else option
        values = np.array(action, np.float64, ndmin=1)
        count = len(self.choices)
        reals = np.minimum(np.maximum(values[count:] * self.radius + self.centre, self.low), self.high)
        return self._build(self.space, (), values[:count].astype(np.int64) + self.starts, reals)

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        """The same for each row."""
        if self._options is not None:
            try:
                return list(map(self._options.__getitem__, actions.tolist()))
            except KeyError:
                return list(map(self.decode, actions))
        if self.kind != "continuous" or not isinstance(self.space, gym.spaces.Box):
            return list(map(self.decode, actions))
        reals = np.minimum(np.maximum(actions * self.radius + self.centre, self.low), self.high)
        return list(reals.astype(self.space.dtype).reshape(len(actions), *self.space.shape))

    def encode(self, action: Any) -> np.ndarray:
        """The inverse of `decode`."""
        values = np.concatenate([np.ravel(at(action, path)) for path in self.columns], dtype=np.float64)
        count = len(self.choices)
        values[:count] -= self.starts
        values[count:] = (values[count:] - self.centre) / np.where(self.radius > 0, self.radius, 1)
        return values.astype(self.dtype).reshape(self.shape)

    def no_option(self, option: int) -> RunError:
        return RunError(f"The agent chose the action {option}. In {self.space} it must be 0 to {self.choices[0] - 1}.")

    def _first_of(self, option: int, known: dict[int, Any]) -> Any:
        if not 0 <= option < self.choices[0]:
            raise self.no_option(option)
        known[option] = (self.starts + option).astype(self.space.dtype)[0]
        return known[option]

    def _build(self, space: Any, path: Path, wholes: np.ndarray, reals: np.ndarray) -> Any:
        columns = self.columns.get(path)
        if columns is None and isinstance(space, gym.spaces.Dict):
            return {key: self._build(inner, (*path, key), wholes, reals) for key, inner in space.spaces.items()}
        if columns is None:
            return tuple(self._build(inner, (*path, index), wholes, reals) for index, inner in enumerate(space.spaces))
        count = len(self.choices)
        values = reals[columns.start - count : columns.stop - count] if space.dtype.kind == "f" else wholes[columns]
        if isinstance(space, gym.spaces.Discrete):
            return values.astype(space.dtype)[0]
        return values.astype(space.dtype).reshape(space.shape)


def _range(space: Any) -> tuple[list[int], list[int]]:
    """The first value and the number of values of each choice in a space of whole numbers."""
    if isinstance(space, gym.spaces.Discrete):
        return [int(space.start)], [int(space.n)]
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.start.ravel().tolist(), space.nvec.ravel().tolist()
    if isinstance(space, gym.spaces.MultiBinary):
        count = int(np.prod(space.shape))
        return [0] * count, [2] * count
    bounds = [(int(low), int(high)) for low, high in zip(space.low.flat, space.high.flat, strict=True)]
    return [low for low, _ in bounds], [high - low + 1 for low, high in bounds]
