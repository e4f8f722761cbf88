"""Random play: a baseline, or an opponent."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import runner


class Random(runner.Agent):
    """Picks evenly among the allowed actions, in evaluations too. It has nothing to learn, and gets no updater."""

    @dataclass
    class Settings:
        pass

    learns = False

    def greedy(self, features: Tensor, mask: Tensor | None) -> Tensor:
        # No action is best. Evaluators seed the global generators, so these draws repeat.
        action = self.spaces.action
        draws = torch.rand(features.shape[0], sum(action.choices) + action.continuous, device=features.device)
        return self._from_draws(draws, mask)

    def explore(self, features: Tensor, mask: np.ndarray | None, noise: Any, rng: np.random.Generator) -> runner.Choice:
        action = self.spaces.action
        draws = torch.from_numpy(rng.random((len(features), sum(action.choices) + action.continuous), np.float32))
        return self._from_draws(draws, None if mask is None else torch.from_numpy(mask)).numpy(), {}

    def _from_draws(self, draws: Tensor, mask: Tensor | None) -> Tensor:
        """`draws` are uniform from 0 to 1: one for each option, then one for each continuous value."""
        action = self.spaces.action
        options, reals = draws.split([sum(action.choices), action.continuous], 1)
        options = options if mask is None else torch.where(mask, options, -1.0)
        choices = [part.argmax(1, keepdim=True) for part in options.split(action.choices, 1)] if action.choices else []
        if action.continuous:
            return torch.cat([*(choice.float() for choice in choices), 2 * reals - 1], 1)
        return choices[0][:, 0] if action.kind == "discrete" else torch.cat(choices, 1)
