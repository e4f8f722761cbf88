"""Critics that read an agent's features."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.toolkit.arrays import array, tensor
from runner.toolkit.batches import Batch
from runner.toolkit.kernels import Activation
from runner.toolkit.mlp import MLP


class ValueCritic(MLP):
    """V(s), from the features of `agent`. It has the agent's hidden layers and activation unless given others."""

    def __init__(self, agent: Any, hidden: Sequence[int] | None = None) -> None:
        activation: Activation = getattr(agent.settings, "activation", "tanh")
        hidden = getattr(agent.settings, "hidden", (64, 64)) if hidden is None else hidden
        super().__init__(agent.encoder.size, hidden, 1, activation, gain=1.0)
        self._features = agent.features

    def of(self, batch: Batch, following: bool = False) -> Tensor:
        """The value of a batch's observations, or of those that follow them."""
        return self(self._features(batch, following))


class ActionCritics(nn.Module):
    """`count` networks Q(s, a) for continuous actions, each with the agent's hidden layers and activation."""

    def __init__(self, agent: Any, count: int) -> None:
        super().__init__()
        inputs, settings = agent.encoder.size + agent.spaces.action.continuous, agent.settings
        self.nets = nn.ModuleList(MLP(inputs, settings.hidden, 1, settings.activation) for _ in range(count))

    def forward(self, features: Tensor, action: Any, count: int | None = None) -> list[Tensor]:
        """The values `[batch, 1]` by each network, or by the first `count`."""
        inputs = torch.cat([features, tensor(action, features.device)], 1)
        return [net(inputs) for net in itertools.islice(self.nets, count)]

    def lowest(self, features: Tensor, action: Any) -> np.ndarray:
        """The lowest of the values, `[batch]`."""
        return array(functools.reduce(torch.minimum, self(features, action)))[:, 0]
