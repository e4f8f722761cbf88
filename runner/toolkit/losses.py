"""Common losses, as scalar tensors. Each is defined in plain torch, and on the CPU has its gradient in closed form.

Targets, actions and weights are arrays or tensors, `[batch]` unless said otherwise, and carry no gradient.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, tensor
from runner.toolkit.distributions import Distribution
from runner.toolkit.gradients import as_tensor
from runner.toolkit.mlp import Pass
from runner.toolkit.scalars import Loss, closed_loss, mean, minimum


def clipped_surrogate(policy: Distribution, action: Any, old_log_prob: Any, advantage: Any, clip: float) -> Tensor:
    """−mean(min(r A, clip(r, 1 − ε, 1 + ε) A)), where r = π(a | s) / π_old(a | s) (Schulman et al. 2017, eq. 7).

    `action` is `[batch, ...]`, `old_log_prob` and `advantage` are `[batch]`, and `clip` is ε.
    """

    def plain(*inputs: Tensor) -> Tensor:
        new = (policy._over(*inputs) if inputs else policy).log_prob(action)
        _check_rows(new, advantage, old_log_prob)
        ratio, gain = (new - _fixed(old_log_prob, new)).exp(), _fixed(advantage, new)
        return -torch.min(ratio * gain, ratio.clamp(1 - clip, 1 + clip) * gain).mean()

    if not policy._has_closed_forms():
        return Loss.of(plain())
    log_prob, pull_back = policy._closed_log_prob(array(action))
    _check_rows(log_prob, advantage, old_log_prob)
    slope, value = kernels.fastest.surrogate(log_prob, old_log_prob, advantage, clip)
    return closed_loss((value, pull_back(slope), plain))


def policy_gradient(policy: Distribution, action: Any, advantage: Any) -> Tensor:
    """−mean(A log π(a | s)) (Williams 1992). `action` is `[batch, ...]`, and `advantage` is `[batch]`."""

    def plain(*inputs: Tensor) -> Tensor:
        log_prob = (policy._over(*inputs) if inputs else policy).log_prob(action)
        _check_rows(log_prob, advantage)
        return -(log_prob * _fixed(advantage, log_prob)).mean()

    if not policy._has_closed_forms():
        return Loss.of(plain())
    log_prob, pull_back = policy._closed_log_prob(array(action))
    _check_rows(log_prob, advantage)
    weight = array(advantage) * (-1 / len(log_prob))
    return closed_loss((float(log_prob @ weight), pull_back(weight), plain))


def _fixed(values: Any, beside: Tensor) -> Tensor:
    return tensor(values, beside.device).detach()


def _check_rows(log_prob: Any, advantage: Any, old_log_prob: Any = None) -> None:
    if advantage.shape != log_prob.shape:
        raise _misfit("advantage", advantage, "log-probabilities", log_prob.shape)
    if old_log_prob is not None and old_log_prob.shape != log_prob.shape:
        raise _misfit("old_log_prob", old_log_prob, "log-probabilities", log_prob.shape)


def mean_entropy(policy: Distribution) -> Tensor:
    """`policy.entropy().mean()`."""
    return Loss.of(policy.entropy().mean())


def mean_lowest(first: Tensor, second: Tensor) -> Tensor:
    """`first.minimum(second).mean()`."""
    return mean(minimum(first, second))


def squared_error(prediction: Tensor, target: Any, *, column: Any = None, weight: Any = None) -> Tensor:
    """mean(w (prediction − target)²).

    `prediction` has a number for each of `target`. With `column` `[batch]`, it is `[batch, options]`, and `column`
    picks one from each row, such as the value of the action that was taken.
    """
    return _huber(prediction, target, column, weight, math.inf, 2)


def clipped_squared_error(prediction: Tensor, old: Any, target: Any, clip: float) -> Tensor:
    """mean(max((v − target)², (clip(v, old − ε, old + ε) − target)²)), where v is `prediction` and `clip` is ε.

    A prediction gains nothing by moving further than ε from `old` (Engstrom et al. 2020).
    """

    def plain(values: Tensor) -> Tensor:
        before, wanted = (_fixed(it, values).reshape(values.shape) for it in (old, target))
        free, held = ((it - wanted).square() for it in (values, values.clamp(before - clip, before + clip)))
        return torch.where(free >= held, free, held).mean()

    _check_sizes(prediction.shape, target, None, None)
    if not (is_fast(prediction) and torch.is_grad_enabled()):
        return Loss.of(plain(prediction))
    values, before, wanted = (array(it).reshape(prediction.shape) for it in (prediction, old, target))
    error = values - wanted
    free, held = error * error, np.square(np.minimum(np.maximum(values, before - clip), before + clip) - wanted)
    slope = (error * (free >= held) * (2 / error.size)).astype(np.float32)
    return closed_loss((float(np.maximum(free, held).mean()), ((prediction, slope),), plain))


def huber(prediction: Tensor, target: Any, *, column: Any = None, weight: Any = None, limit: float = 1) -> Tensor:
    """mean(w h(prediction − target)), where h(e) is e² / 2 up to |e| = `limit` and linear beyond (Huber 1964).

    The shapes are as for `squared_error`.
    """
    return _huber(prediction, target, column, weight, limit, 1)


def _huber(prediction: Any, target: Any, column: Any, weight: Any, limit: float, scale: float) -> Tensor:
    def plain(values: Tensor) -> Tensor:
        _check_sizes(values.shape, target, column, weight)
        picked = values if column is None else values.gather(1, _fixed(column, values).long().reshape(-1, 1))
        error = picked - _fixed(target, values).reshape(picked.shape)
        slope = error.clamp(-limit, limit)
        each = scale * slope * (error - 0.5 * slope)
        return (each if weight is None else each * _fixed(weight, values).reshape(each.shape)).mean()

    numbers = prediction.numbers if type(prediction) is Pass else prediction
    if not (is_fast(numbers) and torch.is_grad_enabled()):
        return Loss.of(plain(as_tensor(prediction)))
    try:
        slope, value = kernels.fastest.huber(numbers, target, column, weight, limit, scale)
    except ValueError:
        _check_sizes(numbers.shape, target, column, weight)
        raise
    return closed_loss((value, ((prediction, slope),), plain))


def _check_sizes(shape: tuple[int, ...], target: Any, column: Any, weight: Any) -> None:
    """Each has one number for each prediction that counts."""
    what, shape = ("predictions", shape) if column is None else ("predictions that `column` picks", shape[:1])
    for name, given in (("target", target), ("column", column), ("weight", weight)):
        if given is not None and math.prod(np.shape(given)) != math.prod(shape):
            raise _misfit(name, given, what, shape)


def _misfit(name: str, given: Any, what: str, shape: tuple[int, ...]) -> ValueError:
    found = list(np.shape(given))
    crossed = len(found) == 2 and found[0] == shape[0] and found[1] in (1, found[0])
    advice = " Look for a [batch, 1] term: with a [batch] one it makes [batch, batch]. Take its [:, 0]."
    return ValueError(f"{name} has the shape {found}, and the {what} have {list(shape)}.{advice * crossed}")
