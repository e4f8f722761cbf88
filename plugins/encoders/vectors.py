"""Encoders that treat an observation as a flat vector."""

import math
from typing import Any

import torch
from torch import Tensor

import runner


class Identity(runner.Encoder):
    """The observation itself, flattened. The policy and each critic then have a network of their own."""

    def __init__(self, settings: Any, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.size = sum(math.prod(shape) for shape in context.spaces.observation.fields.values())

    def forward(self, inputs: Any) -> Tensor:
        if isinstance(inputs, dict):
            return torch.cat([field.flatten(1) for field in inputs.values()], 1)
        return inputs if inputs.ndim == 2 else inputs.flatten(1)
