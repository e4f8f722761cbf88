"""Common losses. Each is written twice: in plain torch, which defines it, and with its gradient in closed form.

Targets, actions and weights are arrays or tensors, `[batch]` unless said otherwise, and carry no gradient.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit.arrays import array, is_fast, row_starts, tensor
from runner.toolkit.distributions import Distribution
from runner.toolkit.gradients import Loss


def clipped_surrogate(policy: Distribution, action: Any, old_log_prob: Any, advantage: Any, clip: float) -> Loss:
    """PPO's policy loss, −mean(min(r A, clip(r, 1 ± ε) A)) with r = π / π_old (Schulman et al. 2017, eq. 7)."""
    if not policy.fast:
        new = policy.log_prob(action)
        odds, gain = (new - tensor(old_log_prob, new.device)).exp(), tensor(advantage, new.device)
        return Loss.of(-torch.min(odds * gain, odds.clamp(1 - clip, 1 + clip) * gain).mean())
    log_prob, pull_back = policy.closed_log_prob(array(action))
    ratio, scaled = np.exp(log_prob - array(old_log_prob)), array(advantage) * (-1 / len(log_prob))
    free = ratio * scaled
    worst = np.maximum(free, np.minimum(np.maximum(ratio, 1 - clip), 1 + clip) * scaled)
    return Loss(float(np.add.reduce(worst)), pull_back(free * (free == worst)))


def policy_gradient(policy: Distribution, action: Any, advantage: Any) -> Loss:
    """−mean(A log π) (Williams 1992)."""
    if not policy.fast:
        new = policy.log_prob(action)
        return Loss.of(-(new * tensor(advantage, new.device)).mean())
    log_prob, pull_back = policy.closed_log_prob(array(action))
    weight = array(advantage) * (-1 / len(log_prob))
    return Loss(float(log_prob @ weight), pull_back(weight))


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
    return 2 * huber(prediction, target, column=column, weight=weight, limit=None)


def huber(prediction: Tensor, target: Any, *, column: Any = None, weight: Any = None, limit: float | None = 1) -> Loss:
    """mean(w h(prediction − target)), where h(e) is e² / 2 up to `limit` and linear beyond it (Huber 1964)."""
    if not is_fast(prediction):
        device = prediction.device
        picked = prediction if column is None else prediction.gather(1, tensor(column, device)[:, None])
        miss = picked - tensor(target, device).detach().reshape(picked.shape)
        pull = miss if limit is None else miss.clamp(-limit, limit)
        each = pull * (miss - 0.5 * pull)
        return Loss.of((each if weight is None else each * tensor(weight, device).reshape(each.shape)).mean())
    values = array(prediction)
    taken = None if column is None else row_starts(*values.shape) + array(column)
    error = (values.reshape(-1) if taken is None else values.take(taken)) - array(target).reshape(-1)
    slope = error if limit is None else np.minimum(np.maximum(error, -limit), limit)
    gradient = slope / len(error) if weight is None else slope * array(weight).reshape(-1) / len(error)
    value = float(gradient @ (error - 0.5 * slope))
    if taken is not None:
        gradient, chosen = np.zeros(values.size, np.float32), gradient
        gradient[taken] = chosen
    return Loss(value, [(prediction, gradient.reshape(values.shape))])
