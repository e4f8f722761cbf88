"""The policies that a demon can ask about."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import InputError, setting
from runner.toolkit import Batch


def checked_chances(given: list[float] | None, count: int, where: str) -> np.ndarray:
    """The chance of each of `count` actions, from a setting. Without one they are equal."""
    chances = np.full(count, 1 / count) if given is None else np.array(given, np.float64)
    if len(chances) != count or abs(chances.sum() - 1) > 0.011:
        raise InputError(f"{where} must hold a chance for each of the {count} actions, with a sum of 1, not {given}.")
    return chances / chances.sum()


def _count_actions(policy: runner.TargetPolicy) -> int:
    action = policy.context.spaces.action
    if action.kind != "discrete":
        why = ": the behaviour never takes any one real value. Use gaussian" if action.kind == "continuous" else ""
        raise policy.refusal(f"picks among discrete actions, and this env's are {action.kind}{why}.")
    return action.choices[0]


class Behaviour(runner.TargetPolicy):
    """Whatever the agent does. The demon is on-policy."""

    follows = "behaviour"


class Greedy(runner.TargetPolicy):
    """The action that the demon values most. It then learns a value for each action, and is a control demon."""

    follows = "greedy"

    def __init__(self, settings: Any, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.possible = np.ones(_count_actions(self), bool)


class Fixed(runner.TargetPolicy):
    """The same chances in every state: one action, given chances, or else equal ones."""

    @dataclass
    class Settings:
        action: int | None = setting(None, "The one action that it takes, counted from 0.", low=0)
        probabilities: list[float] | None = setting(None, "The chance of each action.", low=0, high=1)

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        count = _count_actions(self)
        if settings.action is None:
            self.chances = checked_chances(settings.probabilities, count, f"{context.selection.where}.probabilities")
        elif settings.probabilities is not None:
            raise self.refusal("has both action and probabilities. Give one of them.")
        elif settings.action >= count:
            raise self.refusal(f"takes action {settings.action}, and the env has only actions 0 to {count - 1}.")
        else:
            self.chances = (np.arange(count) == settings.action).astype(np.float64)
        self.possible = self.chances > 0

    def probabilities(self, observation: np.ndarray) -> np.ndarray:
        return np.tile(self.chances, (len(observation), 1))

    @classmethod
    def together(cls, parts: Sequence[Any], batch: Batch) -> np.ndarray:
        table = np.array([part.chances for part in parts], np.float32).T
        if batch.mask is None:
            return table[batch.action]
        allowed = batch.mask.astype(np.float32) @ table
        # Where a mask leaves some policy nothing, that policy says so itself.
        return table[batch.action] / allowed if allowed.all() else super().together(parts, batch)


class Gaussian(runner.TargetPolicy):
    """Continuous actions from a fixed normal distribution, truncated to their range of −1 to 1."""

    @dataclass
    class Settings:
        mean: float | list[float] = setting(0.0, "Its mean: one number, or one for each action.", low=-1, high=1)
        std: float = setting(0.5, "Its standard deviation.", low=0, high=1000)

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        from scipy.special import ndtr

        super().__init__(settings, context)
        action = context.spaces.action
        if action.kind != "continuous" or np.size(settings.mean) not in (1, action.continuous):
            raise self.refusal(f"needs continuous actions, and one mean or one for each. The env's are {action.space}.")
        if not settings.std:
            raise self.refusal("has std 0, so it takes one exact action, which the behaviour never would.")
        self.mean = np.zeros(action.continuous) + settings.mean
        self.quantiles = ndtr((np.array([[-1], [1]]) - self.mean) / settings.std)

    def __call__(self, batch: Batch) -> np.ndarray:
        (low, high), std = self.quantiles, self.settings.std
        density = np.exp(-0.5 * ((batch.action - self.mean) / std) ** 2) / (std * math.sqrt(2 * math.pi) * (high - low))
        return (density * (np.abs(batch.action) <= 1)).prod(1)

    def sample(self, observation: np.ndarray, mask: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        from scipy.special import ndtri

        low, high = self.quantiles
        scores = ndtri(rng.uniform(low, high, (len(observation), len(self.mean))))
        return (self.mean + self.settings.std * scores).astype(np.float32)
