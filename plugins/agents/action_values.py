"""An agent that values each action and takes the best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import runner
from runner import setting
from runner.toolkit import MLP, Activation, array


class ActionValues(runner.Agent):
    """Q(s, a) for each of a discrete set of actions."""

    @dataclass
    class Settings(runner.Agent.Settings):
        hidden: list[int] = setting([64, 64], "Hidden layers, after the encoder.", low=1, high=65_536)
        activation: Activation = setting("relu", "Their activation.")
        dueling: bool = setting(False, "Learn a state's value and each action's advantage (Wang et al. 2016).")

    offers = explores = "action values"
    actions = ("discrete",)

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        outputs = self.spaces.action.choices[0] + settings.dueling
        self.head = MLP(self.encoder.size, settings.hidden, outputs, settings.activation)

    def values(self, features: Tensor) -> Tensor:
        outputs = self.head(features)
        if not self.settings.dueling:
            return outputs
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def greedy(self, features: Tensor, mask: Tensor | None) -> Tensor:
        values = self.values(features)
        return (values if mask is None else torch.where(mask, values, -torch.inf)).argmax(1)

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        if self.warming_up:
            allowed = np.ones((len(features), *self.spaces.action.choices), bool) if mask is None else mask
            action = (rng.random(allowed.shape) + allowed).argmax(1)
            return action, {"log_prob": -np.log(allowed.sum(1), dtype=np.float32)}
        return self.exploration(array(self.values(features)), mask, noise, self.progress, rng)
