"""Critics that read an agent's features."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from runner.toolkit.batches import Batch
from runner.toolkit.mlp import MLP, Activation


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
