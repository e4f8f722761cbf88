"""A policy that is a distribution over actions, as policy-gradient updaters need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner import provisional, setting
from runner.toolkit import Activation, Categorical, Distribution, Gaussian, Joint


class Stochastic(runner.Agent):
    """A softmax for each choice, and a Gaussian with a learned spread for continuous actions."""

    @dataclass
    class Settings(runner.NetworkSettings):
        activation: Activation = setting("tanh")
        orthogonal: bool = setting(True, "Orthogonal first weights, in a critic too; or else torch's.", initial=True)
        log_std: float = setting(
            0.0, "The log of the first spread of continuous actions, which run from −1 to 1.", initial=True
        )

    takes_tensors = True

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        action = self.spaces.action
        self.sizes = [*action.choices, action.continuous]
        self.head = self.make_head(context, sum(self.sizes), gain=0.01 if settings.orthogonal else None)
        if action.continuous:
            self.log_std = nn.Parameter(torch.full((action.continuous,), settings.log_std))
        elif context.behaviour == provisional.DEFAULT:
            context.config.refuse_unused("agent.log_std", because="this env has no continuous actions")

    def distribution(self, features: Tensor, mask: Any = None) -> Distribution:
        if (kind := self.spaces.action.kind) == "discrete":
            return Categorical.of(self.head, features, mask)
        outputs = self.head(features)
        if kind == "continuous":
            return Gaussian(outputs, self.log_std)
        *logits, mean = outputs.split(self.sizes, 1)
        ends = np.cumsum(self.sizes[:-1]).tolist()
        masks = [
            None if mask is None else mask[:, end - size : end] for size, end in zip(self.sizes, ends, strict=False)
        ]
        parts: list[Distribution] = [Categorical(*pair) for pair in zip(logits, masks, strict=True)]
        return Joint([*parts, Gaussian(mean, self.log_std)] if kind == "mixed" else parts)

    def greedy(self, features: Tensor, mask: Tensor | None) -> Tensor:
        return self.distribution(features, mask).mode()

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        action, log_prob = self.distribution(features, mask).sample(rng)
        return action, {"log_prob": log_prob}
