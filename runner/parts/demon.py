"""The three parts of a demon's question (Sutton et al. 2011): what it sums, for how long, and under which policy."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from runner.core.errors import InputError
from runner.parts.base import Part
from runner.toolkit import Batch


class QuestionPart(Part):
    """Gives a number for each row of a batch, from that row alone. Demons that declare the same part share one."""

    def __call__(self, batch: Batch) -> np.ndarray:
        raise NotImplementedError

    @classmethod
    def together(cls, parts: Sequence[Any], batch: Batch) -> np.ndarray:
        """The numbers of all a horde's parts of this class, `[row, part]`. Override it to compute them at once."""
        columns = [np.asarray(part(batch), np.float32) for part in parts]
        for part, column in zip(parts, columns, strict=True):
            if column.shape not in ((), (len(batch),)):
                raise part.refusal(f"must give one number for each of {len(batch)} rows, not the shape {column.shape}.")
        return np.stack([np.broadcast_to(column, len(batch)) for column in columns], 1)

    def refusal(self, reason: str) -> InputError:
        """An error that begins with this part's place in the config, which names its demon."""
        return InputError(f"{self.context.selection.where} {reason}")


class Cumulant(QuestionPart):
    """What a demon sums: a number for each step."""

    #: Demons whose TD errors it finds, by name, in `batch.td_errors`.
    reads: Sequence[str] = ()


class Continuation(QuestionPart):
    """How much of the sum goes on after each step, from 0 to 1. Termination ends the sum whatever this says."""


class TargetPolicy(QuestionPart):
    """The policy that a demon asks about.

    For discrete actions, implement `probabilities`. For others, implement `sample`, and `__call__` as the density of
    each row's action.
    """

    #: Where its actions come from: the part itself, the agent ("behaviour") or the demon's own values ("greedy").
    follows: ClassVar[str] = "itself"
    #: Which discrete actions it ever takes, if that is known before any observation.
    possible: np.ndarray | None = None

    def probabilities(self, observation: np.ndarray) -> np.ndarray:
        """The chance of each action, `[row, action]`, for encoded observations."""
        raise NotImplementedError

    def allowed_probabilities(self, observation: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """`probabilities`, shared out among the actions that the mask allows."""
        chances = np.asarray(self.probabilities(observation), np.float64)
        shape = (len(observation), *self.context.spaces.action.choices)
        if chances.shape != shape or not ((chances >= 0).all() and np.allclose(chances.sum(1), 1, atol=1e-4)):
            raise self.refusal(f"must give chances of the shape {shape}, with rows that sum to 1.")
        chances = chances if mask is None else chances * mask
        if not chances.any(1).all():
            raise self.refusal("takes only actions that the env's mask forbids, which the behaviour never would.")
        return chances / chances.sum(1, keepdims=True)

    def __call__(self, batch: Batch) -> np.ndarray:
        """The chance that it would have taken each row's action."""
        return self.allowed_probabilities(batch.observation, batch.mask)[np.arange(len(batch)), batch.action]

    def sample(self, observation: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        """Actions, for the evaluator to play."""
        return rng.multinomial(1, self.allowed_probabilities(observation, mask)).argmax(1)
