"""Common losses. Each is written twice: in plain torch, which defines it, and with its gradient in closed form.

Targets, actions and weights are arrays or tensors, `[batch]` unless said otherwise, and carry no gradient.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, tensor
from runner.toolkit.distributions import Distribution
from runner.toolkit.gradients import Deferred, Loss, settled


def clipped_surrogate(policy: Distribution, action: Any, old_log_prob: Any, advantage: Any, clip: float) -> Loss:
    """PPO's policy loss, −mean(min(r A, clip(r, 1 ± ε) A)) with r = π / π_old (Schulman et al. 2017, eq. 7)."""
    if not policy.fast:
        new = policy.log_prob(action)
        _check_rows(new, advantage, old_log_prob)
        odds, gain = (new - tensor(old_log_prob, new.device)).exp(), tensor(advantage, new.device)
        return Loss.of(-torch.min(odds * gain, odds.clamp(1 - clip, 1 + clip) * gain).mean())
    log_prob, pull_back = policy.closed_log_prob(array(action))
    _check_rows(log_prob, advantage, old_log_prob)
    slope, value = kernels.fastest.surrogate(log_prob, old_log_prob, advantage, clip)
    return Loss(value, pull_back(slope))


def policy_gradient(policy: Distribution, action: Any, advantage: Any) -> Loss:
    """−mean(A log π) (Williams 1992)."""
    if not policy.fast:
        new = policy.log_prob(action)
        _check_rows(new, advantage)
        return Loss.of(-(new * tensor(advantage, new.device)).mean())
    log_prob, pull_back = policy.closed_log_prob(array(action))
    _check_rows(log_prob, advantage)
    weight = array(advantage) * (-1 / len(log_prob))
    return Loss(float(log_prob @ weight), pull_back(weight))


def _check_rows(log_prob: Any, advantage: Any, old_log_prob: Any = None) -> None:
    if advantage.shape != log_prob.shape:
        raise _misfit("advantage", advantage, "log-probabilities", log_prob.shape)
    if old_log_prob is not None and old_log_prob.shape != log_prob.shape:
        raise _misfit("old_log_prob", old_log_prob, "log-probabilities", log_prob.shape)


def mean_entropy(policy: Distribution) -> Loss:
    if not policy.fast:
        return Loss.of(policy.entropy().mean())
    entropy, pull_back = policy.closed_entropy()
    weight = np.full(len(entropy), 1 / len(entropy), np.float32)
    return Loss(float(entropy @ weight), pull_back(weight))


def mean(values: Tensor) -> Loss:
    if not is_fast(values):
        return Loss.of(values.mean())
    found = array(values)
    return Loss(_average(found), [(values, np.full(found.shape, 1 / found.size, np.float32))])


def mean_lowest(first: Tensor, second: Tensor) -> Loss:
    """mean(min(first, second))."""
    if not is_fast(first):
        return Loss.of(torch.minimum(first, second).mean())
    one, other = array(first), array(second)
    share = np.float32(1 / one.size)
    return Loss(_average(np.minimum(one, other)), [(first, share * (one <= other)), (second, share * (one > other))])


def _average(values: np.ndarray) -> float:
    return float(np.add.reduce(values, None)) / values.size


def squared_error(prediction: Tensor, target: Any, *, column: Any = None, weight: Any = None) -> Loss:
    """mean(w (prediction − target)²). `column` picks one prediction from each row, such as the action's value."""
    return _huber(prediction, target, column, weight, math.inf, 2)


def huber(prediction: Tensor, target: Any, *, column: Any = None, weight: Any = None, limit: float = 1) -> Loss:
    """mean(w h(prediction − target)), where h(e) is e² / 2 up to `limit` and linear beyond it (Huber 1964)."""
    return _huber(prediction, target, column, weight, limit, 1)


def _huber(source: Any, target: Any, column: Any, weight: Any, limit: float, scale: float) -> Loss:
    prediction = source.output if isinstance(source, Deferred) else source
    if not is_fast(prediction):
        prediction, device = settled(source), prediction.device
        _check_sizes(prediction.shape, target, column, weight)
        picked = prediction if column is None else prediction.gather(1, tensor(column, device).reshape(-1, 1))
        miss = picked - tensor(target, device).detach().reshape(picked.shape)
        pull = miss.clamp(-limit, limit)
        each = scale * pull * (miss - 0.5 * pull)
        return Loss.of((each if weight is None else each * tensor(weight, device).reshape(each.shape)).mean())
    try:
        slope, value = kernels.fastest.huber(prediction, target, column, weight, limit, scale)
    except ValueError:
        _check_sizes(prediction.shape, target, column, weight)
        raise
    return Loss(value, [(source, slope)])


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
