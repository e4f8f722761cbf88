"""Exploration among actions that each have a value."""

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
        epsilon, rows = self.settings.epsilon(progress), len(outputs)
        best = (outputs if mask is None else np.where(mask, outputs, -np.inf)).argmax(1)
        draws = rng.random((rows, outputs.shape[1] + 1))
        random = (draws[:, 1:] if mask is None else draws[:, 1:] + mask).argmax(1)
        action = np.where(draws[:, 0] < epsilon, random, best)
        chance = epsilon / (outputs.shape[1] if mask is None else mask.sum(1)) + (1 - epsilon) * (action == best)
        return action, {"log_prob": np.log(chance, dtype=np.float32)}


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
