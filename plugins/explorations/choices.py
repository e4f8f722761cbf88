"""Exploration among actions that each have a value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import Schedule, setting
from runner.toolkit import Categorical, tensor


class EpsilonGreedy(runner.Exploration):
    """Now and then, any allowed action."""

    @dataclass
    class Settings:
        epsilon: Schedule = setting("linear:1:0.05:0.1", "The chance of a random action.", low=0, high=1)

    needs = "action values"

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: Any) -> runner.Choice:
        epsilon = self.settings.epsilon(progress)
        action = (outputs if mask is None else np.where(mask, outputs, -np.inf)).argmax(1)
        log_prob = np.empty(len(action), np.float32)
        # A loop, because there is seldom more than a row or two, and each NumPy call costs more than a pass of it.
        for row, best in enumerate(action.tolist()):
            allowed = range(outputs.shape[1]) if mask is None else np.flatnonzero(mask[row])
            tried = action[row] = allowed[rng.integers(len(allowed))] if rng.random() < epsilon else best
            log_prob[row] = math.log(epsilon / len(allowed) + (1 - epsilon) * (tried == best))
        return action, {"log_prob": log_prob}


class Softmax(runner.Exploration):
    """Each allowed action with a chance that grows with its value."""

    @dataclass
    class Settings:
        temperature: Schedule = setting("linear:1:0.1:0.5", "Values are divided by this before the softmax.", low=1e-6)

    needs = "action values"

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: Any) -> runner.Choice:
        logits = (outputs - outputs.max(1, keepdims=True)) / self.settings.temperature(progress)
        action, log_prob = Categorical(tensor(logits), mask).sample(rng)
        return action, {"log_prob": log_prob}
