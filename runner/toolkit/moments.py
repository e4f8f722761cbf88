"""Running means and variances."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.arrays import beside, library
from runner.core.steps import Steps
from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, tensor
from runner.toolkit.modules import LightModule
from runner.toolkit.ranks import Sharing

_EPSILON = 1e-8
_LIMIT = 10.0


def standardise(values: np.ndarray) -> np.ndarray:
    """Shift and scale `[batch]` to mean 0 and standard deviation 1. A single value is left as it is.

    In a distributed run, the mean and the deviation are those of all ranks' batches.
    """
    if Sharing.group is not None:
        (joint := Moments()).add(values)
        if joint.count < 2:
            return values
        spread = math.sqrt(joint.variance * joint.count / (joint.count - 1))
        return (values - float(joint.mean)) / (spread + _EPSILON)
    if len(values) < 2:
        return values
    if type(values) is not np.ndarray and isinstance(values, Tensor) and not values.is_cpu:
        return (values - values.mean()) / (values.std() + _EPSILON)
    return kernels.fastest.standardise(values, _EPSILON)


@dataclass
class Moments:
    """The mean and variance of all that was added, merged as in Chan et al. 1979. Before any, they are 0 and 1."""

    count: float = 0
    mean: Any = 0.0
    variance: Any = 1.0

    def add(self, values: np.ndarray) -> None:
        """Take in `[batch, ...]`, and in a distributed run the other ranks' batches too."""
        news: tuple[Any, ...] = (0,)
        if len(values) and isinstance(values, Tensor):
            variance, mean = array(torch.stack(torch.var_mean(values.double(), 0, correction=0)))
            news = (len(values), mean, variance)
        elif len(values):
            news = (len(values), values.mean(0, np.float64), values.var(0, np.float64))
        for each in [news] if Sharing.group is None else Sharing.group.gather("moments", news):
            self.merge(Moments(*each))

    def merge(self, other: "Moments") -> None:
        if other.count:
            self.count += other.count
            share, gap = other.count / self.count, other.mean - self.mean
            self.mean = self.mean + share * gap
            self.variance = (1 - share) * (self.variance + share * gap * gap) + share * other.variance

    @property
    def std(self) -> Any:
        return np.sqrt(self.variance + _EPSILON)


class Normaliser(LightModule):
    """Standardises vectors and cuts them to ±10. It changes only when `refresh` is called."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int | tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, values: Tensor) -> Tensor:
        if is_fast(values) and not values.requires_grad:
            scaled = (values.numpy() - self._buffers["shift"].numpy()) * self._buffers["scale"].numpy()  # type: ignore[union-attr]
            return tensor(np.minimum(np.maximum(scaled, -_LIMIT), _LIMIT))
        return (values - self.shift).mul_(self.scale).clamp_(-_LIMIT, _LIMIT)

    def freeze(self) -> None:
        """With this much behind it, no new observation moves it."""
        self.count.fill_(1e18)

    def refresh(self, news: Moments) -> None:
        total = Moments(float(self.count), array(self.mean), array(self.variance))
        total.merge(news)
        self.count.fill_(total.count)
        self.shift.copy_(self.mean.copy_(torch.from_numpy(total.mean)))
        self.variance.copy_(torch.from_numpy(total.variance))
        self.scale.copy_(torch.from_numpy(1 / total.std))


class ReturnScale:
    """Divides rewards by the spread of the discounted return so far in each episode (Engstrom et al. 2020)."""

    def __init__(self) -> None:
        self.moments = Moments()
        self.running = np.zeros(0)

    def observe(self, reward: np.ndarray, steps: Steps, gamma: float) -> None:
        """`reward` is `[time, slot]`, for the rows of `steps`."""
        slots, xp = reward.shape[1], library(reward)
        self.running = beside(self.running, reward)
        if slots > len(self.running):
            self.running = xp.concatenate([self.running, beside(np.zeros(slots - len(self.running)), reward)])
        running, returns = self.running[:slots], xp.empty_like(reward, dtype=xp.float64)
        decay, gain = xp.where(steps.valid, gamma * ~steps.first, 1), reward * steps.valid
        for time in range(len(reward)):
            running = returns[time] = running * decay[time] + gain[time]
        self.running[:slots] = running
        self.moments.add(returns[steps.valid])

    def __call__(self, reward: np.ndarray) -> np.ndarray:
        return (reward / float(self.moments.std)).clip(-_LIMIT, _LIMIT)
