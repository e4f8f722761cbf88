"""Distributions over a batch of actions. They hold their tensors and nothing else, so making one is free.

`log_prob`, `entropy`, `kl` and `mode` are plain torch. The two closed forms work in NumPy, and so does `sample` unless
its `rng` gives tensors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.arrays import cast, library
from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, tensor
from runner.toolkit.gradients import Deferred, Seed, settled, twinned

#: Takes the gradient with respect to a value for each row, and gives it with respect to the distribution's tensors.
PullBack = Callable[[np.ndarray], list[Seed]]

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Finite, so that a forbidden option adds 0 to the entropy and not NaN.
FORBIDDEN = -1e9


class Distribution:
    #: Whether the closed forms apply.
    fast = False

    def log_prob(self, action: Any) -> Tensor:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def kl(self, other: Any) -> Tensor:
        """KL(self ‖ other) for each row."""
        raise NotImplementedError

    def mode(self) -> Tensor:
        raise NotImplementedError

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Actions and their log-probabilities."""
        raise NotImplementedError

    def closed_log_prob(self, action: np.ndarray) -> tuple[np.ndarray, PullBack]:
        raise NotImplementedError

    def closed_entropy(self) -> tuple[np.ndarray, PullBack]:
        raise NotImplementedError


class Categorical(Distribution):
    """One choice. `logits` and `mask` are `[batch, option]`."""

    def __init__(self, logits: Tensor, mask: Any = None) -> None:
        self._source, self._values = logits, logits.output if isinstance(logits, Deferred) else logits
        self.fast, self.mask = is_fast(self._values), mask

    @property
    def logits(self) -> Tensor:
        return settled(self._source)

    @logits.setter
    def logits(self, logits: Tensor) -> None:
        Categorical.__init__(self, logits, self.mask)

    def masked_logits(self) -> Tensor:
        if self.mask is None:
            return self.logits
        return torch.where(tensor(self.mask, self.logits.device), self.logits, FORBIDDEN)

    def log_probs(self) -> Tensor:
        return self.masked_logits().log_softmax(-1)

    def log_prob(self, action: Any) -> Tensor:
        return self.log_probs().gather(1, tensor(action, self.logits.device).long().reshape(-1, 1))[:, 0]

    def entropy(self) -> Tensor:
        log_probs = self.log_probs()
        return -(log_probs.exp() * log_probs).sum(-1)

    def kl(self, other: "Categorical") -> Tensor:
        log_probs = self.log_probs()
        return (log_probs.exp() * (log_probs - other.log_probs())).sum(-1)

    def mode(self) -> Tensor:
        return self.masked_logits().argmax(-1)

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        uniform: Any = rng.random(self._values.shape[0])
        if type(uniform) is np.ndarray:
            return kernels.fastest.choose(self._masked(), uniform)
        log_probs = self.log_probs().detach()
        sums = log_probs.exp().cumsum(1)
        # Counting from above cannot end on an option that has no chance, however the sums round.
        action = (sums < (1 - uniform[:, None]) * sums[:, -1:]).sum(1, keepdim=True)
        return action[:, 0], log_probs.gather(1, action)[:, 0]  # type: ignore[return-value]

    def closed_log_prob(self, action: np.ndarray) -> tuple[np.ndarray, PullBack]:
        log_prob, slope = kernels.fastest.score(self._masked(), action)
        return log_prob, lambda weight: [(self._source, kernels.fastest.scale_rows(slope, weight))]

    def closed_entropy(self) -> tuple[np.ndarray, PullBack]:
        entropy, slope = kernels.fastest.entropy(self._masked())
        return entropy, lambda weight: [(self._source, kernels.fastest.scale_rows(slope, weight))]

    def _masked(self) -> Any:
        return self._values if self.mask is None else np.where(array(self.mask), array(self._values), FORBIDDEN)


class Gaussian(Distribution):
    """Independent normal values. `mean` is `[batch, size]`; `log_std` is `[size]`, the same for every row."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std, self.fast = mean, log_std, is_fast(mean)

    def log_prob(self, action: Any) -> Tensor:
        score = (tensor(action, self.mean.device) - self.mean) * (-self.log_std).exp()
        return (-0.5 * score.square() - self.log_std - HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + HALF_LOG_TWO_PI).sum().expand(len(self.mean))

    def kl(self, other: "Gaussian") -> Tensor:
        spread = (2 * self.log_std).exp() + (self.mean - other.mean).square()
        return (other.log_std - self.log_std + 0.5 * spread * (-2 * other.log_std).exp() - 0.5).sum(-1)

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        score: Any = rng.standard_normal(self.mean.shape, np.float32)
        if type(score) is not np.ndarray:
            action = (self.mean + score * self.log_std.exp()).detach()
            return action, self.log_prob(action).detach()  # type: ignore[return-value]
        log_std = array(self.log_std)
        return array(self.mean) + score * np.exp(log_std), _normal_log_prob(score, log_std)

    def closed_log_prob(self, action: np.ndarray) -> tuple[np.ndarray, PullBack]:
        log_std = array(self.log_std)
        precision = np.exp(-log_std)
        score = (action - array(self.mean)) * precision

        def pull_back(weight: np.ndarray) -> list[Seed]:
            return [(self.mean, score * precision * weight[:, None]), (self.log_std, weight @ (score * score - 1))]

        return _normal_log_prob(score, log_std), pull_back

    def closed_entropy(self) -> tuple[np.ndarray, PullBack]:
        log_std = array(self.log_std)
        entropy = np.full(len(self.mean), (log_std + 0.5 + HALF_LOG_TWO_PI).sum(), np.float32)
        return entropy, lambda weight: [(self.log_std, np.full_like(log_std, weight.sum()))]


def _normal_log_prob(score: np.ndarray, log_std: np.ndarray) -> np.ndarray:
    return -0.5 * np.vecdot(score, score) - (sum(log_std.tolist()) + len(log_std) * HALF_LOG_TWO_PI)


class Joint(Distribution):
    """Independent choices, then at most one Gaussian. An action has a column for each choice, then the rest."""

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self.parts = parts

    def log_prob(self, action: Any) -> Tensor:
        columns = [action[:, i:] if isinstance(it, Gaussian) else action[:, i] for i, it in enumerate(self.parts)]
        return torch.stack([part.log_prob(column) for part, column in zip(self.parts, columns, strict=True)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: "Joint") -> Tensor:
        return torch.stack([mine.kl(theirs) for mine, theirs in zip(self.parts, other.parts, strict=True)]).sum(0)

    def mode(self) -> Tensor:
        modes = [part.mode() for part in self.parts]
        return torch.cat([(mode if mode.ndim == 2 else mode[:, None]).to(modes[-1].dtype) for mode in modes], 1)

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        actions, log_probs = zip(*(part.sample(rng) for part in self.parts), strict=True)
        xp = library(actions[-1])
        return cast(xp.column_stack(actions), dtype=actions[-1].dtype), xp.stack(log_probs).sum(0)


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + std × noise) and its log-probability (Haarnoja et al. 2018, eq. 21), both with gradients.

    `outputs` is `[batch, 2 × size]`: the means, then the logs of the spreads, which are cut to run from −20 to 2.
    """
    action, log_prob = twinned(_plain_squashed, _closed_squashed, outputs, noise.detach())
    return action, log_prob


def _plain_squashed(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = outputs.chunk(2, 1)
    log_std = log_std.clamp(-20, 2)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 − tanh² x) = 2 (log 2 − x − softplus(−2x)), which stays finite where tanh has rounded to 1.
    varying = 2 * (raw + torch.nn.functional.softplus(-2 * raw)) - log_std
    return raw.tanh(), (varying - (0.5 * noise.square() + (HALF_LOG_TWO_PI + 2 * math.log(2)))).sum(1)


def _closed_squashed(outputs: np.ndarray, noise: np.ndarray) -> list[tuple[np.ndarray, Any]]:
    size = noise.shape[1]
    log_std = np.minimum(np.maximum(outputs[:, size:], -20), 2)
    shift = np.exp(log_std) * noise
    raw = outputs[:, :size] + shift
    action, distance = np.tanh(raw), np.abs(raw)
    each = 2 * (distance + np.log1p(np.exp(-2 * distance))) - log_std - 0.5 * noise * noise
    log_prob = np.add.reduce(each, 1) - size * (HALF_LOG_TWO_PI + 2 * math.log(2))

    def to_outputs(of_raw: np.ndarray, of_log_std: Any) -> tuple[np.ndarray, None]:
        return np.concatenate([of_raw, (of_raw * shift + of_log_std) * (log_std == outputs[:, size:])], 1), None

    return [
        (action, lambda gradient: to_outputs(gradient * (1 - action * action), 0)),
        (log_prob, lambda gradient: to_outputs(2 * action * gradient[:, None], -gradient[:, None])),
    ]
