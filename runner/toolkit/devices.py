"""Acting on a simulator's own device: its random numbers, and results of the kind that was given."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit.arrays import array, tensor


class DeviceGenerator:
    """What an agent gets as `rng` when its observations are tensors: NumPy's methods, which give float32 tensors.

    It is seeded from a NumPy generator, so that one's state is all that a checkpoint needs.
    """

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self.device = device
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 63)))

    def random(self, size: int | tuple[int, ...], dtype: Any = None) -> Tensor:
        return torch.rand(size, generator=self._generator, device=self.device)

    def standard_normal(self, size: int | tuple[int, ...], dtype: Any = None) -> Tensor:
        return torch.randn(size, generator=self._generator, device=self.device)


def alike(values: Any, other: Any) -> Any:
    """`values` without gradients: a tensor if `other` is a tensor or an `rng` that gives them, and else an array."""
    if isinstance(other, Tensor | DeviceGenerator):
        return tensor(values, other.device).detach()
    return array(values)
