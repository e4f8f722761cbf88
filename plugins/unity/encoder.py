"""The body of ML-Agents' networks, which its trainer files describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

import runner
from runner import setting
from runner.toolkit import MLP
from runner_plugins.networks.convolutions import NATURE, SMALLEST_FOR_NATURE, ConvNet, small_layers
from runner_plugins.networks.fields import Auto
from runner_plugins.networks.memory import run_lstm
from runner_plugins.networks.residual import ResidualNet

Visual = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]
#: The layers, and the smallest side that they take.
_CONVOLUTIONS = {
    "simple": (((16, 8, 4, 0), (32, 4, 2, 0)), 20),
    "nature_cnn": (NATURE, SMALLEST_FOR_NATURE),
    "match3": (((35, 3, 1, 0), (144, 3, 1, 0)), 5),
}
_CHANNELS = (16, 32, 32)


class Body(Auto):
    """As in ML-Agents: a network for each image, dense layers over those and all other numbers, and perhaps an LSTM."""

    @dataclass
    class Settings:
        image: Visual = setting("simple", "The network for each image. One too small for it gets 3×3 layers.")
        features: int = setting(128, "The width of the dense layer at that network's end.", low=1, high=65_536)
        hidden: list[int] = setting([], "The dense layers, which the policy and the critic share.", low=1, high=65_536)
        lstm: int = setting(0, "The LSTM's width, which is half of its memory; 0 for none.", low=0, high=8192)

    size: int

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.dense = MLP(self.size, settings.hidden, None, "silu", 1.0) if settings.hidden else nn.Identity()
        self.size = settings.hidden[-1] if settings.hidden else self.size
        if settings.lstm:
            self.drive = nn.Linear(self.size, 4 * settings.lstm)
            self.feedback = nn.Linear(settings.lstm, 4 * settings.lstm, bias=False)
            self.size, self.memory_size = settings.lstm, 2 * settings.lstm
            for layer in (self.drive, self.feedback):
                nn.init.orthogonal_(layer.weight)
            # The gate that keeps the cell starts open.
            nn.init.ones_(nn.init.zeros_(self.drive.bias)[settings.lstm : 2 * settings.lstm])

    def for_image(self, shape: Sequence[int]) -> ConvNet | ResidualNet:
        kind, features = self.settings.image, self.settings.features
        if kind == "resnet":
            return ResidualNet(shape, _CHANNELS, features)
        layers, smallest = _CONVOLUTIONS.get(kind, ((), 0))
        return ConvNet(shape, layers if min(shape[1:]) >= smallest else small_layers(shape, _CHANNELS), features)

    def forward(self, inputs: Any) -> Tensor:
        return self.dense(super().forward(inputs))

    def unroll(self, inputs: Any, memory: Tensor, restart: Tensor) -> tuple[Tensor, Tensor]:
        return run_lstm(self.drive(self.forward(inputs)), self.feedback, memory, restart)
