"""The convolutional networks that encoders are made of."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from runner import InputError

#: Channels, kernel size, stride and padding.
Layer = tuple[int, int, int, int]

#: Mnih et al. 2015.
NATURE: Sequence[Layer] = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))
SMALLEST_FOR_NATURE = 36
_WIDEST_MAP = 10


def small_layers(shape: Sequence[int], channels: Sequence[int]) -> list[Layer]:
    """3×3 layers. Each halves the image for as long as that is wider than ten pixels."""
    layers, side = [], max(shape[1:])
    for count in channels:
        stride = 2 if side > _WIDEST_MAP else 1
        layers.append((count, 3, stride, 1))
        side = math.ceil(side / stride)
    return layers


class FeatureMaps(nn.Module):
    """Convolutions, each followed by a ReLU. `shape` is that of their output."""

    def __init__(self, shape: Sequence[int], layers: Sequence[Layer]) -> None:
        super().__init__()
        # cuDNN's fastest gradients sum in an order that varies, which would make a resume differ from an unbroken run.
        torch.backends.cudnn.deterministic = True
        self.layers = nn.ModuleList()
        channels, *sides = shape
        for count, kernel, stride, padding in layers:
            if min(sides) + 2 * padding < kernel:
                raise InputError(
                    f"An image of {shape[1]}×{shape[2]} is too small for the Nature CNN, which takes at least "
                    f"{SMALLEST_FOR_NATURE}×{SMALLEST_FOR_NATURE}. Use encoder=conv."
                )
            self.layers.append(_for_relu(nn.Conv2d(channels, count, kernel, stride, padding)))
            channels, sides = count, [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        self.shape = (channels, *sides)

    def forward(self, images: Tensor) -> Tensor:
        if images.is_cpu:
            # oneDNN's convolutions take about 0.6 of the time in this layout.
            images = images.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            images = torch.relu_(layer(images))
        return images


class ConvNet(nn.Module):
    """Feature maps, and then one dense layer of `size` features."""

    def __init__(self, shape: Sequence[int], layers: Sequence[Layer], size: int) -> None:
        super().__init__()
        self.maps, self.size = FeatureMaps(shape, layers), size
        self.dense = _for_relu(nn.Linear(math.prod(self.maps.shape), size))

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu_(self.dense(self.maps(images).flatten(1)))


def _for_relu(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    nn.init.orthogonal_(layer.weight, math.sqrt(2))
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layer
