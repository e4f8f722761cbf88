"""An agent that values each action and takes the best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import runner
from runner import setting
from runner.toolkit import alike
from runner_plugins.algorithms.explorations.choices import any_allowed


class ActionValues(runner.Agent):
    """Q(s, a) for each of a discrete set of actions."""

    @dataclass
    class Settings(runner.NetworkSettings):
        dueling: bool = setting(False, "Learn a state's value and each action's advantage (Wang et al. 2016).")

    explores = "action values"
    actions = ("discrete",)
    takes_tensors = True

    def __init__(self, settings: Settings, context: runner.Context, each: int = 1) -> None:
        """The head has `each` outputs for each action."""
        super().__init__(settings, context)
        outputs = (self.spaces.action.choices[0] + settings.dueling) * each
        self.head = self.make_head(context, outputs)

    def values(self, features: Tensor) -> Tensor:
        return self.dueled(self.head(features))

    def dueled(self, outputs: Tensor) -> Tensor:
        """If dueling, the state's value plus each action's centred advantage. `outputs` are `[batch, output, ...]`."""
        if not self.settings.dueling:
            return outputs
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def greedy(self, features: Tensor, mask: Tensor | None) -> Tensor:
        values = self.values(features)
        return (values if mask is None else torch.where(mask, values, -torch.inf)).argmax(1)

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        if self.warming_up:
            return any_allowed((len(features), *self.spaces.action.choices), mask, rng)
        return self.exploration(alike(self.values(features), rng), mask, noise, self.progress, rng)
