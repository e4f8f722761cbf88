"""Batch renormalisation (Ioffe 2017) in plain torch. Inside an `MLP` the kernels stand in for it."""

import torch
from torch import Tensor, nn

from runner.toolkit.kernels import renorm_statistics


class BatchRenorm(nn.Module):
    """Standardises each column of `[batch, size]`, then scales and shifts it. In eval mode it uses running statistics.

    In train mode it gives (x − μ_B) / σ_B × r + d, and the running statistics move the share `momentum` of the way to
    the batch's. r = σ_B / σ, cut to run from 1/3 to 3, and d = (μ_B − μ) / σ, cut to ±5, have no gradient. For the
    first `warmup` batches they are 1 and 0, which is batch normalisation. A single row is treated as in eval mode.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, size: int, momentum: float = 0.01, warmup: int = 100_000, eps: float = 1e-3) -> None:
        super().__init__()
        self.momentum, self.warmup, self.eps = momentum, warmup, eps
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("batches", torch.tensor(0))

    def forward(self, values: Tensor) -> Tensor:
        learns = self.training and bool(self.momentum) and len(values) > 1
        running = (self.mean, self.variance, self.momentum * learns, self.batches >= self.warmup)
        used = renorm_statistics(values.detach(), self.eps, *running)
        if learns:
            self.batches.add_(1)
        return renormalised(values, self.weight, self.bias, self.eps, used, learns)


def renormalised(values: Tensor, weight: Tensor, bias: Tensor, eps: float, used: Tensor, learns: bool) -> Tensor:
    """`used` is as `renorm_statistics` gives it."""
    centre, spread, ratio, gap = used
    if not learns:
        return (values - centre) / spread * weight + bias
    return ((values - values.mean(0)) / (values.var(0, correction=0) + eps).sqrt() * ratio + gap) * weight + bias
