"""Working on a GPU: which one, its random numbers, and results of the kind that was given."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit.arrays import array, tensor


@contextlib.contextmanager
def running_on(device: str) -> Iterator[str]:
    """Make it what a bare `cuda` means in this thread, to parts, envs and restored state. Gives it with its number."""
    if not device.startswith("cuda"):
        yield device
        return
    # Its generators take a seed only once they exist.
    torch.cuda.init()
    # cuDNN's fastest gradients sum in an order that varies, which would make a resume differ from an unbroken run.
    torch.backends.cudnn.deterministic = True
    with torch.cuda.device(device):
        yield f"cuda:{torch.cuda.current_device()}"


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
