"""Batch renormalisation (Ioffe 2017), and a network that has it before each layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, plain_torch, tensor
from runner.toolkit.gradients import twinned
from runner.toolkit.kernels import Activation
from runner.toolkit.mlp import MLP
from runner.toolkit.modules import LightModule

_EPSILON, _MOST_RATIO, _MOST_GAP = 1e-3, 3, 5


class BatchRenorm(LightModule):
    """Standardises each column of `[batch, size]`, then scales and shifts it. In eval mode it uses running statistics.

    In train mode it gives (x − μ_B) / σ_B × r + d, and the running statistics move the share `momentum` of the way to
    the batch's. r = σ_B / σ, cut to run from 1/3 to 3, and d = (μ_B − μ) / σ, cut to ±5, have no gradient. For the
    first `warmup` batches they are 1 and 0, which is batch normalisation. A single row is treated as in eval mode.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, size: int, momentum: float = 0.01, warmup: int = 100_000) -> None:
        super().__init__()
        self.momentum, self.warmup = momentum, warmup
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("batches", torch.tensor(0))

    def forward(self, values: Tensor) -> Tensor:
        learns = self.training and len(values) > 1
        mean, spread, ratio, gap = self._statistics(values, learns)

        def plain(values: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor]:
            if learns:
                standard = (values - values.mean(0)) / (values.var(0, correction=0) + _EPSILON).sqrt()
                return ((standard * tensor(ratio, values.device) + tensor(gap, values.device)) * weight + bias,)
            return ((values - tensor(mean, values.device)) / tensor(spread, values.device) * weight + bias,)

        def closed(values: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> list[tuple[Any, Any]]:
            slope = weight * ratio / spread

            def pull_back(gradient: np.ndarray) -> tuple[np.ndarray, ...]:
                total, along = kernels.fastest.column_sums(values, mean, gradient)
                # Each row also moves the batch's mean and spread.
                share = slope * (-learns / len(values))
                back = kernels.fastest.map_columns(
                    values, mean, share * along / spread**2, share * total, gradient, slope
                )
                return array(back), along * ratio / spread + total * gap, total

            return [(kernels.fastest.map_columns(values, mean, slope, weight * gap + bias, None, None), pull_back)]

        return twinned(plain, closed, values, self.weight, self.bias)[0]

    def _statistics(self, values: Tensor, learns: bool) -> tuple[Any, Any, Any, Any]:
        """The mean and the spread to standardise by, r and d: as arrays where those are faster."""
        fast = is_fast(values)
        kept: Any = self._buffers.values()
        running_mean, running_variance, batches = [it.numpy() for it in kept] if fast else kept
        running_spread = (running_variance + _EPSILON) ** 0.5
        if not learns:
            # A copy, as the running mean may move before the gradient is taken.
            return running_mean + 0, running_spread, 1, 0
        if fast:
            mean, variance = kernels.fastest.column_moments(values)
        else:
            variance, mean = torch.var_mean(values.detach(), 0, correction=0)  # type: ignore[assignment]
        # A factor, since a branch would wait for a GPU.
        spread, corrects = (variance + _EPSILON) ** 0.5, batches >= self.warmup
        ratio = 1 + corrects * ((spread / running_spread).clip(1 / _MOST_RATIO, _MOST_RATIO) - 1)
        gap = corrects * ((mean - running_mean) / running_spread).clip(-_MOST_GAP, _MOST_GAP)
        running_mean += self.momentum * (mean - running_mean)
        running_variance += self.momentum * (variance - running_variance)
        batches += 1
        return mean, spread, ratio, gap


class RenormMLP(MLP):
    """An MLP with a `BatchRenorm` on its inputs and after each activation, as in CrossQ (Bhatt et al. 2024)."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: Activation = "relu",
        gain: float | None = None,
        layer_norm: bool = False,
        momentum: float = 0.01,
        warmup: int = 100_000,
    ) -> None:
        super().__init__(inputs, hidden, outputs, activation, gain, layer_norm)
        self.renorms = nn.ModuleList(BatchRenorm(size, momentum, warmup) for size in (inputs, *hidden))
        self._pieces: tuple[Any, Any] = ((), ())

    def forward(self, inputs: Tensor) -> Tensor:
        for step in self._steps():
            inputs = step(inputs)
        return inputs

    def plain(self, values: Tensor) -> Tensor:
        with plain_torch():
            return self.forward(values)

    def halves(self) -> tuple[Any, Any]:
        *hidden, output = self._steps()
        return nn.Sequential(*hidden), output

    def _steps(self) -> list[nn.Module]:
        """Each renorm, and each layer as a network of its own. They are made again if one has been replaced."""
        modules = (*self.layers._modules.values(), *self.renorms._modules.values())
        if modules != self._pieces[0]:
            steps = [it for at, norm in enumerate(self.renorms) for it in (norm, self._piece(at, at + 1))]
            self._pieces = modules, steps
        return self._pieces[1]
