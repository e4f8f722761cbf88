"""Encoders that give each field of the observation, its vector and each of its images, a network of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

import runner
from runner import InputError, setting
from runner.toolkit import MLP

from .convolutions import NATURE, SMALLEST_FOR_NATURE, ConvNet, small_layers
from .residual import ResidualNet

#: On a grid this small, such as MiniGrid's view, dense layers do well, for a fraction of the arithmetic.
_MOST_FLAT_CELLS = 64
_CHANNELS, _CONV_FEATURES, _NATURE_FEATURES, _IMPALA_FEATURES = [16, 32, 32], 128, 512, 256


def image_network(shape: Sequence[int], kind: str = "auto") -> ConvNet | ResidualNet | None:
    """A network of the usual size for an image, or None to flatten it."""
    if kind == "flat" or (kind == "auto" and math.prod(shape[1:]) <= _MOST_FLAT_CELLS):
        return None
    if kind == "impala":
        return ResidualNet(shape, _CHANNELS, _IMPALA_FEATURES)
    if kind == "nature" or (kind == "auto" and min(shape[1:]) >= SMALLEST_FOR_NATURE):
        return ConvNet(shape, NATURE, _NATURE_FEATURES)
    return ConvNet(shape, small_layers(shape, _CHANNELS), _CONV_FEATURES)


def require_image(context: runner.Context) -> None:
    observation = context.spaces.observation
    if not observation.images:
        raise InputError(
            f"encoder={context.config.part('encoder').name} needs an image, and this env shows {observation.space}.\n"
            "These would work: encoder=auto, encoder=mlp, encoder=lstm"
        )


class Auto(runner.Encoder):
    """Chosen from the observation: vectors and tiny grids as they are, `conv` or `nature` for an image by its size."""

    def __init__(self, settings: Any, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.settings = settings
        shapes = context.spaces.observation.fields
        found = {name: self.for_vector(*it) if name == "vector" else self.for_image(it) for name, it in shapes.items()}
        self.networks = nn.ModuleDict({name: network for name, network in found.items() if network is not None})
        self.size = sum(math.prod(shapes[name]) if it is None else it.size for name, it in found.items())
        self._by_field = found

    def for_vector(self, size: int) -> MLP | None:
        return None

    def for_image(self, shape: Sequence[int]) -> ConvNet | ResidualNet | None:
        return image_network(shape)

    def forward(self, inputs: Any) -> Tensor:
        if isinstance(inputs, dict):
            return torch.cat([_encode(network, inputs[name]) for name, network in self._by_field.items()], 1)
        (network,) = self._by_field.values()
        return _encode(network, inputs)


def _encode(network: Any, values: Tensor) -> Tensor:
    if network is not None:
        return network(values)
    return values if values.ndim == 2 else values.flatten(1)


class Conv(Auto):
    """A small network of 3×3 convolutions for each image."""

    @dataclass
    class Settings:
        channels: list[int] = setting(_CHANNELS, "The channels of each layer.", low=1, high=4096)
        features: int = setting(_CONV_FEATURES, "The width of the dense layer after them.", low=1, high=65_536)

    def __init__(self, settings: Any, context: runner.Context) -> None:
        require_image(context)
        super().__init__(settings, context)

    def for_image(self, shape: Sequence[int]) -> ConvNet:
        return ConvNet(shape, small_layers(shape, self.settings.channels), self.settings.features)


class Nature(Auto):
    """The network of Mnih et al. 2015 for each image."""

    @dataclass
    class Settings:
        features: int = setting(_NATURE_FEATURES, "The width of the dense layer at its end.", low=1, high=65_536)

    def __init__(self, settings: Any, context: runner.Context) -> None:
        require_image(context)
        super().__init__(settings, context)

    def for_image(self, shape: Sequence[int]) -> ConvNet:
        return ConvNet(shape, NATURE, self.settings.features)


class Impala(Auto):
    """The residual network of Espeholt et al. 2018 for each image."""

    @dataclass
    class Settings:
        channels: list[int] = setting(_CHANNELS, "The channels of each stage.", low=1, high=4096)
        features: int = setting(_IMPALA_FEATURES, "The width of the dense layer after them.", low=1, high=65_536)

    def __init__(self, settings: Any, context: runner.Context) -> None:
        require_image(context)
        super().__init__(settings, context)

    def for_image(self, shape: Sequence[int]) -> ResidualNet:
        return ResidualNet(shape, self.settings.channels, self.settings.features)


class Combined(Auto):
    """For dict and tuple observations: a network for each image and one for all other numbers, side by side."""

    @dataclass
    class Settings:
        image: Literal["auto", "flat", "conv", "nature", "impala"] = setting("auto", "The network for each image.")
        hidden: list[int] = setting([64], "The dense layers for the other numbers.", low=1, high=65_536)

    def for_vector(self, size: int) -> MLP:
        return MLP(size, self.settings.hidden, None, "relu", gain=1.0)

    def for_image(self, shape: Sequence[int]) -> ConvNet | ResidualNet | None:
        return image_network(shape, self.settings.image)
