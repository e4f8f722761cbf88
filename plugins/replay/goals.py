"""Gymnasium-Robotics' goal interface: an env's functions of an achieved and a desired goal."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runner import InputError

Infos = Sequence[dict[str, Any]]


class GoalFunction:
    """`compute_reward` or `compute_terminated`, for many rows. The env's own may take one row, many, or either."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.takes_batches: bool | None = None
        self.is_abstract = False

    @classmethod
    def find(cls, task: Any, name: str) -> "GoalFunction | None":
        """That of the outermost layer that has one, in a game, an env or a vector env."""
        seen: list[Any] = []
        while task is not None and not any(task is it for it in seen):
            if callable(function := getattr(task, name, None)):
                return cls(function, name)
            seen.append(task)
            task = task.envs[0] if isinstance(getattr(task, "envs", None), list) else getattr(task, "env", None)
        return None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        try:
            if self.takes_batches is None:
                self.takes_batches = self._works_on_batches(achieved, desired, infos)
            return (self._together if self.takes_batches else self._one_by_one)(achieved, desired, infos)
        except KeyError as error:
            raise InputError(
                f"The env's {self.name} asks for {error}. If that is a key of its info, add it to replay.info=[...]"
            ) from error

    def exists(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> bool:
        """Gymnasium-Robotics' base class has a `compute_terminated` that a subclass need not fill in."""
        if self.takes_batches is None:
            try:
                self(achieved, desired, infos)
            except NotImplementedError:
                self.is_abstract = True
        return not self.is_abstract

    def agrees(self, found: np.ndarray, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        """Whether it gives what was `found` in each row, allowing for the digits that goals lose in float32."""
        values = [self(achieved, desired, infos)]
        if achieved.dtype.kind == "f" and (values[0] != found).any():
            largest = np.maximum(np.abs(achieved), np.abs(desired)).astype(np.float32)
            away = (4 * np.sign(achieved - desired) * np.spacing(largest)).astype(achieved.dtype)
            values += [self(achieved + away, desired, infos), self(achieved - away, desired, infos)]
        slack = 1e-5 + 1e-4 * np.abs(found)
        return (np.min(values, 0) - slack <= found) & (found <= np.max(values, 0) + slack)

    def _works_on_batches(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> bool:
        """A function for one row may take many without an error, as a norm without an axis does."""
        size = next(it for it in range(5, 100) if it not in achieved.shape[1:])
        rows = np.arange(size) % len(achieved)
        trial = achieved[rows], desired[rows], [infos[row] for row in rows.tolist()]
        trial[1][::2] = trial[0][::2]
        try:
            together = self._together(*trial)
        except Exception:
            return False
        with contextlib.suppress(Exception):
            return bool(np.allclose(together, self._one_by_one(*trial)))
        return True

    def _together(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        values = self.function(achieved.copy(), desired.copy(), np.array(infos, object))
        return np.asarray(values, np.float32).reshape(len(achieved))

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        values = [self.function(*row) for row in zip(achieved.copy(), desired.copy(), infos, strict=True)]
        return np.array([np.asarray(it, np.float32).item() for it in values], np.float32)
