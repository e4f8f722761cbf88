"""Encoders that treat an observation as a flat vector."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import runner
from runner import setting
from runner.toolkit import MLP, Activation


class Identity(runner.Encoder):
    """The observation itself, flattened. The policy and each critic then have a network of their own."""

    def __init__(self, settings: Any, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.size = sum(math.prod(shape) for shape in context.spaces.observation.fields.values())

    def forward(self, inputs: Any) -> Tensor:
        if isinstance(inputs, dict):
            return torch.cat([field.flatten(1) for field in inputs.values()], 1)
        return inputs if inputs.ndim == 2 else inputs.flatten(1)


class Perceptron(Identity):
    """Dense layers over the flattened observation, which the policy, the critics and auxiliary losses share."""

    @dataclass
    class Settings:
        hidden: list[int] = setting([64, 64], "The layers.", low=1, high=65_536)
        activation: Activation = setting("relu", "Their activation.")
        layer_norm: bool = setting(False, "Normalise each layer before its activation.")

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.layers = MLP(self.size, settings.hidden, None, settings.activation, 1.0, settings.layer_norm)
        self.size = self.layers.size

    def forward(self, inputs: Any) -> Tensor:
        return self.layers(super().forward(inputs))
