"""An agent that is only demons."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import runner
from runner import InputError, setting
from runner.toolkit import array

from .declarations import HordeSettings, demons_of, parts_of
from .heads import Heads
from .policies import checked_chances


class Horde(runner.Agent):
    """Demons alone, under a fixed behaviour or one of their control demons."""

    @dataclass
    class Settings(HordeSettings, runner.Agent.Settings):
        trains_encoder: bool = setting(True)
        network: runner.Constructor | None = setting(None, "A torch module's class, in place of the hidden layers.")
        probabilities: list[float] | None = setting(None, "The chance of each action; equal if null.", low=0, high=1)
        follow: str | None = setting(None, "A control demon that picks the actions instead, with the exploration.")

    offers = "demons"
    explores = "action values"
    actions = ("discrete", "continuous")

    @classmethod
    def inner_parts(cls, selection: runner.Selection) -> Sequence[runner.Selection]:
        return parts_of(selection)

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if settings.follow is None:
            return
        if settings.probabilities is not None:
            raise InputError("agent.follow and agent.probabilities are both given. The behaviour is one of the two.")
        controls = [demon.name for demon in demons_of(config.part("agent")) if demon.is_control]
        if settings.follow not in controls:
            hint = runner.suggest(settings.follow, controls) or " Name one that has policy: greedy"
            raise InputError(f"agent.follow is {settings.follow}, which is no control demon.{hint}")

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        own = functools.partial(self.make_head, context) if settings.network else None
        self.heads = Heads(self.encoder.size, context, own)
        action = self.spaces.action
        if action.continuous and settings.probabilities is not None:
            raise InputError("agent.probabilities is for discrete actions. Continuous ones are drawn evenly.")
        if settings.follow is None and not action.continuous:
            self.chances = checked_chances(settings.probabilities, action.choices[0], "agent.probabilities")

    def greedy(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """The followed demon's choice, or else the fixed behaviour's likeliest action."""
        if self.spaces.action.continuous:
            return features.new_zeros(features.shape[0], self.spaces.action.continuous)
        if self.settings.follow is None:
            values = features.new_tensor(self.chances).expand(features.shape[0], -1)
        else:
            values = self._followed(features)
        return (values if mask is None else torch.where(mask, values, -torch.inf)).argmax(1)

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        rows, size = len(features), self.spaces.action.continuous
        if size:
            action = rng.uniform(-1, 1, (rows, size)).astype(np.float32)
            return action, {"log_prob": np.full(rows, -size * math.log(2), np.float32)}
        if self.settings.follow is not None:
            return self.exploration(array(self._followed(features)), mask, noise, self.progress, rng)
        chances = np.tile(self.chances, (rows, 1)) if mask is None else self.chances * mask
        if not chances.any(1).all():
            raise InputError("agent.probabilities gives no chance to any action that the env's mask allows.")
        chances /= chances.sum(1, keepdims=True)
        action = rng.multinomial(1, chances).argmax(1)
        return action, {"log_prob": np.log(chances[np.arange(rows), action], dtype=np.float32)}

    def _followed(self, features: Tensor) -> Tensor:
        return self.heads(features)[:, self.heads.outputs_of(self.settings.follow)]
