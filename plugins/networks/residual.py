"""The residual network of IMPALA (Espeholt et al. 2018, figure 3)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.second(self.first(maps.relu()).relu())


class ResidualNet(nn.Module):
    """For each of `channels` a convolution, a pooling that halves the image and two blocks. Then one dense layer."""

    def __init__(self, shape: Sequence[int], channels: Sequence[int], size: int) -> None:
        super().__init__()
        # As in FeatureMaps, for an exact resume.
        torch.backends.cudnn.deterministic = True
        self.stages: Any = nn.ModuleList()
        self.size = size
        depth, height, width = shape
        for count in channels:
            self.stages.append(nn.ModuleList([nn.Conv2d(depth, count, 3, padding=1), Block(count), Block(count)]))
            depth, height, width = count, (height + 1) // 2, (width + 1) // 2
        self.dense = nn.Linear(depth * height * width, size)

    def forward(self, images: Tensor) -> Tensor:
        if images.is_cpu:
            images = images.contiguous(memory_format=torch.channels_last)
        for convolution, first, second in self.stages:
            images = second(first(nn.functional.max_pool2d(convolution(images), 3, stride=2, padding=1)))
        return self.dense(images.relu().flatten(1)).relu()
