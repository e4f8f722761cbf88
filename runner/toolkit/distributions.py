"""Distributions over a batch of actions. They hold their tensors and nothing else, so making one is free.

`log_prob`, `entropy`, `kl` and `mode` are plain torch. On the CPU, sampling and the toolkit's losses use closed forms
in NumPy instead, unless those methods have been overridden, patched or edited.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.arrays import cast, library
from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, is_plain, plain_torch, tensor
from runner.toolkit.devices import alike
from runner.toolkit.gradients import Seed, as_tensor, twinned
from runner.toolkit.mlp import MLP, Pass, lazily
from runner.toolkit.modules import is_unhooked
from runner.toolkit.scalars import LazyRows, Rows, Term

#: Takes the gradient with respect to a value for each row, and gives it with respect to the distribution's tensors.
PullBack = Callable[[np.ndarray], list[Seed]]

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Finite, so that a forbidden option adds 0 to the entropy and not NaN.
FORBIDDEN = -1e9
# A hidden layer may be all zeros.
_LEAST_VARIANCE = 1e-6


class Distribution:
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

    def _has_closed_forms(self) -> bool:
        return False

    def _closed_log_prob(self, action: np.ndarray) -> tuple[np.ndarray, PullBack]:
        raise NotImplementedError

    def _over(self, *inputs: Tensor) -> "Distribution":
        """The same distribution over other tensors, in the order of its seeds."""
        raise NotImplementedError


class Categorical(Distribution):
    """One choice. `logits` and `mask` are `[batch, option]`."""

    def __init__(self, logits: Any, mask: Any = None) -> None:
        self._logits, self._numbers, self.mask = logits, logits.numbers if type(logits) is Pass else logits, mask

    @classmethod
    def of(cls, network: nn.Module, features: Tensor, mask: Any = None) -> Self:
        """The choice whose logits are `network(features)`."""
        if cls is Categorical and type(network) is MLP and is_unhooked(network):
            return cls(lazily(network, network.forward, features), mask)
        return cls(network(features), mask)

    @property
    def logits(self) -> Tensor:
        return as_tensor(self._logits)

    @logits.setter
    def logits(self, logits: Tensor) -> None:
        self._logits = self._numbers = logits

    def masked_logits(self) -> Tensor:
        if self.mask is None:
            return self.logits
        return torch.where(tensor(self.mask, self.logits.device), self.logits, FORBIDDEN)

    def log_probs(self) -> Tensor:
        return self.masked_logits().log_softmax(-1)

    def log_prob(self, action: Any) -> Tensor:
        if type(self._logits) is Pass and not torch.is_grad_enabled() and _is_as_written(self, Categorical):
            return tensor(self._closed_log_prob(action)[0])
        return self.log_probs().gather(1, tensor(action, self.logits.device).long().reshape(-1, 1))[:, 0]

    def entropy(self) -> Tensor:
        if _may_wait() and _is_as_written(self, Categorical):
            return _Entropy(self._logits, self._numbers, Categorical, self.mask)
        log_probs = self.log_probs()
        return -(log_probs.exp() * log_probs).sum(-1)

    def kl(self, other: "Categorical") -> Tensor:
        log_probs = self.log_probs()
        return (log_probs.exp() * (log_probs - other.log_probs())).sum(-1)

    def mode(self) -> Tensor:
        return self.masked_logits().argmax(-1)

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        uniform: Any = rng.random(self._numbers.shape[0])
        if (usual := _is_as_written(self, Categorical)) and type(uniform) is np.ndarray:
            return kernels.fastest.choose(_masked(self._numbers, self.mask), uniform)
        log_probs = self.log_probs().detach()
        sums = log_probs.exp().cumsum(1)
        # Counting from above cannot end on an option that has no chance, however the sums round.
        action = (sums < (1 - tensor(uniform, sums.device)[:, None]) * sums[:, -1:]).sum(1)
        log_prob = log_probs.gather(1, action[:, None])[:, 0] if usual else self.log_prob(action)
        return alike(action, rng), alike(log_prob, rng)

    def _has_closed_forms(self) -> bool:
        return _is_as_written(self, Categorical) and is_fast(self._numbers) and torch.is_grad_enabled()

    def _closed_log_prob(self, action: np.ndarray) -> tuple[np.ndarray, PullBack]:
        log_prob, slope = kernels.fastest.score(_masked(self._numbers, self.mask), action)
        return log_prob, lambda weight: [(self._logits, kernels.fastest.scale_rows(slope, weight))]

    def _over(self, *inputs: Tensor) -> Distribution:
        return Categorical(inputs[0], self.mask)


def _masked(logits: Any, mask: Any) -> Any:
    return logits if mask is None else np.where(array(mask), array(logits), FORBIDDEN)


def _categorical_entropy(logits: np.ndarray, mask: Any) -> tuple[float, np.ndarray]:
    entropy, slope = kernels.fastest.entropy(_masked(logits, mask))
    weight = np.full(len(entropy), 1 / len(entropy), np.float32)
    return float(entropy @ weight), kernels.fastest.scale_rows(slope, weight)


class Gaussian(Distribution):
    """Independent normal values. `mean` is `[batch, size]`; `log_std` is that too, or `[size]` for every row."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def log_prob(self, action: Any) -> Tensor:
        score = (tensor(action, self.mean.device) - self.mean) * (-self.log_std).exp()
        return (-0.5 * score.square() - self.log_std - HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        if _may_wait() and self._is_usual():
            return _Entropy(self.log_std, self.log_std, Gaussian, self.mean)
        return (self.log_std + 0.5 + HALF_LOG_TWO_PI).sum(-1).expand(len(self.mean))

    def kl(self, other: "Gaussian") -> Tensor:
        spread = (2 * self.log_std).exp() + (self.mean - other.mean).square()
        return (other.log_std - self.log_std + 0.5 * spread * (-2 * other.log_std).exp() - 0.5).sum(-1)

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        score: Any = rng.standard_normal(self.mean.shape, np.float32)
        if type(score) is not np.ndarray or not self._is_usual():
            action = (self.mean + tensor(score, self.mean.device) * self.log_std.exp()).detach()
            return alike(action, rng), alike(self.log_prob(action), rng)
        log_std = array(self.log_std)
        return array(self.mean) + score * np.exp(log_std), _normal_log_prob(score, log_std)

    def _is_usual(self) -> bool:
        return _is_as_written(self, Gaussian) and self.log_std.ndim == 1

    def _has_closed_forms(self) -> bool:
        return self._is_usual() and is_fast(self.mean) and torch.is_grad_enabled()

    def _closed_log_prob(self, action: np.ndarray) -> tuple[np.ndarray, PullBack]:
        log_std = array(self.log_std)
        precision = np.exp(-log_std)
        score = (action - array(self.mean)) * precision

        def pull_back(weight: np.ndarray) -> list[Seed]:
            return [(self.mean, score * precision * weight[:, None]), (self.log_std, weight @ (score * score - 1))]

        return _normal_log_prob(score, log_std), pull_back

    def _over(self, *inputs: Tensor) -> Distribution:
        return Gaussian(*inputs)


def _normal_entropy(log_std: np.ndarray, mean: Tensor) -> tuple[float, np.ndarray]:
    # The sum of the rows' shares is 1 only up to rounding, which stored runs depend on.
    share = np.full(len(mean), 1 / len(mean), np.float32).sum()
    return float((log_std + 0.5 + HALF_LOG_TWO_PI).sum()), np.full_like(log_std, share)


def _normal_log_prob(score: np.ndarray, log_std: np.ndarray) -> np.ndarray:
    return -0.5 * np.vecdot(score, score) - (sum(log_std.tolist()) + len(log_std) * HALF_LOG_TWO_PI)


def _may_wait() -> bool:
    """Whether a result may be worked out later. Tracers and functorch must see each operation as it is asked for."""
    traced = torch.compiler.is_compiling() or is_plain() or torch._C._are_functorch_transforms_active()
    return torch.is_grad_enabled() and not traced


class _Entropy(LazyRows):
    """Worked out when it is needed, from the values that `source` has now. `other` is the mask, or the mean."""

    def __init__(self, source: Any, now: Tensor, kind: type, other: Any) -> None:
        self.source, self.now, self.version, self.kind, self.other = source, now, now._version, kind, other
        self.copy = array(now).copy() if type(source) is Pass or is_fast(now) else now.detach().clone()

    def plain(self, values: Tensor) -> Tensor:
        with plain_torch():
            return (
                Gaussian(self.other, values) if self.kind is Gaussian else Categorical(values, self.other)
            ).entropy()

    def build(self) -> Tensor:
        changed = self.now._version != self.version
        return self.plain(tensor(self.copy, self.now.device) if changed else as_tensor(self.source))

    def mean_term(self) -> Term:
        if isinstance(self.copy, Tensor):
            return super().mean_term()
        value, slope = (_normal_entropy if self.kind is Gaussian else _categorical_entropy)(self.copy, self.other)
        return value, ((self.source, slope),), lambda values: self.plain(values).mean()


class _Sum(LazyRows):
    def __init__(self, parts: list[Tensor]) -> None:
        self.parts = parts

    def build(self) -> Tensor:
        return torch.stack(self.parts).sum(0)


_NAMES = ("log_prob", "entropy", "log_probs", "masked_logits", "logits")
_PATCHES = frozenset(_NAMES)
_METHODS = {Categorical: operator.attrgetter(*_NAMES), Gaussian: operator.attrgetter(*_NAMES[:2])}
_WRITTEN = {cls: (methods, methods(cls)) for cls, methods in _METHODS.items()}


def _is_as_written(policy: Distribution, cls: Any) -> bool:
    """Whether the methods of `policy` are still those that the closed forms of `cls` stand for."""
    methods, written = _WRITTEN[cls]
    return methods(type(policy)) == written and _PATCHES.isdisjoint(policy.__dict__) and _agrees(cls)


@functools.cache
def _agrees(cls: Any) -> bool:
    """False if this file's plain torch has been edited, so that it no longer gives what the closed forms give."""
    values = tensor(np.array([[0.5, -1.0], [3.0, -4.0]], np.float32))
    if cls is Categorical:
        policy, action, (entropy, _) = cls(values), np.array([0, 1]), _categorical_entropy(array(values), None)
    else:
        policy, action, (entropy, _) = (
            cls(values, values[0]),
            array(values.T),
            _normal_entropy(array(values[0]), values),
        )
    with plain_torch():
        found = [*array(policy.log_prob(action)), policy.entropy().mean().item()]
    return np.allclose(found, [*policy._closed_log_prob(action)[0], entropy], rtol=1e-5)


class Joint(Distribution):
    """Independent choices, then at most one Gaussian. An action has a column for each choice, then the rest."""

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self.parts = parts

    def log_prob(self, action: Any) -> Tensor:
        columns = [action[:, i:] if isinstance(it, Gaussian) else action[:, i] for i, it in enumerate(self.parts)]
        return torch.stack([part.log_prob(column) for part, column in zip(self.parts, columns, strict=True)]).sum(0)

    def entropy(self) -> Tensor:
        each = [part.entropy() for part in self.parts]
        return _Sum(each) if _may_wait() else torch.stack(each).sum(0)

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
    return action, Rows.of(log_prob)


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


def state_dependent_gaussian(mean: Tensor, hidden: Tensor, log_std: Tensor, limit: float = math.inf) -> Tensor:
    """The Gaussian of mean + hidden θ, where θ ~ N(0, exp(log_std)²) (Raffin, Kober and Stulp 2021).

    `mean` `[batch, size]` is cut to ±`limit`, `hidden` is `[batch, width]` and `log_std` is `[width, size]`. The result
    is `[batch, 2 × size]`: the means, then the logs of the spreads.
    """

    def plain(mean: Tensor, hidden: Tensor, log_std: Tensor) -> tuple[Tensor]:
        variance = hidden.square() @ (2 * log_std).exp() + _LEAST_VARIANCE
        return (torch.cat([mean.clamp(-limit, limit), 0.5 * variance.log()], 1),)

    def closed(mean: np.ndarray, hidden: np.ndarray, log_std: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        size, squares, each = mean.shape[1], hidden * hidden, np.exp(2 * log_std)
        cut, variance = np.minimum(np.maximum(mean, -limit), limit), squares.dot(each) + _LEAST_VARIANCE

        def pull_back(gradient: np.ndarray) -> tuple[np.ndarray, ...]:
            share = gradient[:, size:] / variance
            return gradient[:, :size] * (cut == mean), share.dot(each.T) * hidden, squares.T.dot(share) * each

        return [(np.concatenate([cut, 0.5 * np.log(variance)], 1), pull_back)]

    return twinned(plain, closed, mean, hidden, log_std)[0]
