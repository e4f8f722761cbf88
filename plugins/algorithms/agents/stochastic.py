"""A policy that is a distribution over actions, as policy-gradient updaters need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner import provisional, setting
from runner.toolkit import Activation, Categorical, Distribution, Gaussian, Joint, alike, tensor

from ..explorations.sde import NoiseLayer, StateDependent


class Stochastic(runner.Agent):
    """A softmax for each choice, and a Gaussian with a learned spread for continuous actions."""

    @dataclass
    class Settings(runner.NetworkSettings):
        activation: Activation = setting("tanh")
        orthogonal: bool = setting(True, "Orthogonal first weights, in a critic too; or else torch's.", initial=True)
        log_std: float = setting(
            0.0, "The log of the first spread of continuous actions, which run from −1 to 1.", initial=True
        )
        tanh_mean: bool = setting(False, "Keep the mean of bounded actions within the bounds, through tanh.")

    takes_tensors = takes_sde = True

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        action = self.spaces.action
        self.sizes = [*action.choices, action.continuous]
        self.head = self.make_head(context, sum(self.sizes), gain=0.01 if settings.orthogonal else None)
        self.sde: NoiseLayer | None = None
        if isinstance(self.exploration, StateDependent):
            self.sde = self._make_sde(context)
            self.noise_size = self.sde.noise_size
        elif action.continuous:
            self.log_std = nn.Parameter(torch.full((action.continuous,), settings.log_std))
        elif context.behaviour == provisional.DEFAULT:
            context.config.refuse_unused("agent.log_std", because="this env has no continuous actions")

    def take_over(self, earlier: runner.Agent) -> dict[str, Tensor]:
        """It begins with a spread of its own, if its settings ask for another."""
        tensors = super().take_over(earlier)
        if getattr(earlier.settings, "log_std", None) != self.settings.log_std:
            tensors.pop("log_std", None)
        return tensors

    def distribution(self, features: Tensor, mask: Any = None) -> Distribution:
        if (kind := self.spaces.action.kind) == "discrete":
            return Categorical.of(self.head, features, mask)
        hidden, outputs = (features, self.head(features)) if self.sde is None else self.sde.split(self.head, features)
        if kind == "continuous":
            return self._gaussian(outputs, hidden)
        *logits, mean = outputs.split(self.sizes, 1)
        ends = np.cumsum(self.sizes[:-1]).tolist()
        masks = [
            None if mask is None else mask[:, end - size : end] for size, end in zip(self.sizes, ends, strict=False)
        ]
        parts: list[Distribution] = [Categorical(*pair) for pair in zip(logits, masks, strict=True)]
        return Joint([*parts, self._gaussian(mean, hidden)] if kind == "mixed" else parts)

    def greedy(self, features: Tensor, mask: Tensor | None) -> Tensor:
        return self.distribution(features, mask).mode()

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        policy = self.distribution(features, mask)
        if self.sde is None:
            action, log_prob = policy.sample(rng)
            return action, {"log_prob": log_prob}
        shift = self.sde.noise(self.sde.split(self.head, features)[0], noise, rng)
        choices = len(self.sizes) - 1
        chosen = policy.mode()[:, choices:] + shift
        if choices:
            chosen = torch.cat([tensor(policy.sample(rng)[0], self.device)[:, :choices], chosen], 1)
        return alike(chosen, rng), {"log_prob": alike(policy.log_prob(chosen), rng)}

    def _gaussian(self, mean: Tensor, hidden: Tensor) -> Gaussian:
        if self.settings.tanh_mean and self.spaces.action.bounded:
            mean = mean.tanh()
        if self.sde is None:
            return Gaussian(mean, self.log_std)
        # The spread's gradient would otherwise move the mean's layers, which makes on-policy steps less stable.
        return Gaussian(*self.sde(mean, hidden.detach()).chunk(2, 1))

    def _make_sde(self, context: runner.Context) -> NoiseLayer:
        config = context.config
        config.refuse_unused("agent.log_std", because="exploration.log_std gives the spread of exploration=sde")
        config.refuse_unused("exploration.clip_mean", because="this agent's actions do not pass through tanh")
        config.refuse_unused("exploration.in_warmup", because="this agent takes no random actions in a warm-up")
        return NoiseLayer(self, log_std=-2.0)
