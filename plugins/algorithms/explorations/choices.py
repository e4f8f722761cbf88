"""Exploration among actions that each have a value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import Schedule, provisional, setting
from runner.toolkit import Categorical, tensor

#: Up to this many rows, a loop costs less than NumPy's calls do.
_FEW = 8


def any_allowed(shape: tuple[int, ...], mask: Any, rng: Any) -> runner.Choice:
    """Each row's allowed actions are equally likely. `shape` is `[batch, option]`."""
    draws = rng.random(shape)
    xp = provisional.library(draws)
    allowed = xp.ones_like(draws, dtype=xp.bool) if mask is None else mask
    return (draws + allowed).argmax(1), {"log_prob": -xp.log(allowed.sum(1, dtype=xp.float32))}


class EpsilonGreedy(runner.Exploration):
    """Now and then, any allowed action."""

    @dataclass
    class Settings:
        epsilon: Schedule = setting("linear:1:0.05:0.1", "The chance of a random action.", low=0, high=1)

    needs = "action values"
    takes_tensors = True

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: Any) -> runner.Choice:
        epsilon, xp = self.settings.epsilon(progress), provisional.library(outputs)
        best = (outputs if mask is None else xp.where(mask, outputs, -np.inf)).argmax(1)
        if xp is np and len(best) <= _FEW:
            return _row_by_row(best, outputs.shape[1], mask, epsilon, rng)
        tried, even = any_allowed(outputs.shape, mask, rng)
        action = xp.where(rng.random(len(best)) < epsilon, tried, best)
        chance = epsilon * xp.exp(even["log_prob"]) + (action == best) * np.float32(1 - epsilon)
        return action, {"log_prob": xp.log(chance)}


def _row_by_row(action: np.ndarray, options: int, mask: Any, epsilon: float, rng: Any) -> runner.Choice:
    log_prob = np.empty(len(action), np.float32)
    for row, best in enumerate(action.tolist()):
        allowed = range(options) if mask is None else np.flatnonzero(mask[row])
        tried = action[row] = allowed[rng.integers(len(allowed))] if rng.random() < epsilon else best
        log_prob[row] = math.log(epsilon / len(allowed) + (1 - epsilon) * (tried == best))
    return action, {"log_prob": log_prob}


class Softmax(runner.Exploration):
    """Each allowed action with a chance that grows with its value."""

    @dataclass
    class Settings:
        temperature: Schedule = setting("linear:1:0.1:0.5", "Values are divided by this before the softmax.", low=1e-6)

    needs = "action values"
    takes_tensors = True

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: Any) -> runner.Choice:
        highest = provisional.library(outputs).amax(outputs, 1)
        logits = (outputs - highest[:, None]) / self.settings.temperature(progress)
        action, log_prob = Categorical(tensor(logits, logits.device), mask).sample(rng)
        return action, {"log_prob": log_prob}
