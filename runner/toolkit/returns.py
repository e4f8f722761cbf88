"""Returns and advantages, as pure functions of arrays whose first axis is time.

`discount` is γ for each row, and 0 where the episode terminated. A time limit does not terminate.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, row_starts, tensor


def td_target(reward: np.ndarray, discount: np.ndarray, next_value: Any) -> Any:
    """r + γ V(s′) (Sutton 1988). It is a tensor if `next_value` is one."""
    if isinstance(next_value, Tensor):
        if _is_fixed(next_value) and type(reward) is type(discount) is np.ndarray and reward.ndim:
            return tensor(td_target(reward, discount, array(next_value)))
        target = tensor(reward, next_value.device) + tensor(discount, next_value.device) * next_value
    else:
        target = reward + discount * next_value
    if getattr(target, "ndim", 0) == 2:
        shapes = [list(np.shape(term)) for term in (reward, discount, next_value)]
        if len(target) > 1 and [len(target)] in shapes and [len(target), 1] in shapes:
            raise ValueError(
                f"reward {shapes[0]}, discount {shapes[1]} and next_value {shapes[2]} would make a target of the "
                f"shape {list(target.shape)}. Of a [batch, 1] term, take [:, 0]."
            )
    return target


def _is_fixed(values: Tensor) -> bool:
    """Whether NumPy, which is faster for a small batch, can stand in for torch."""
    return is_fast(values) and not values.requires_grad


def discounted_sums(values: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """sum[t] = values[t] + decay[t] × sum[t + 1], from the end backwards."""
    if isinstance(values, Tensor):
        return kernels.scan(values.double(), tensor(decay, values.device).double()).float()
    if values.ndim == decay.ndim == 1:
        return kernels.fastest.discounted_sums(values, decay)
    sums, total = np.empty(values.shape, np.float32), 0.0
    for time in reversed(range(len(values))):
        total = sums[time] = values[time] + decay[time] * total
    return sums


def gae(
    reward: np.ndarray, discount: np.ndarray, value: np.ndarray, next_value: np.ndarray, last: np.ndarray, lam: float
) -> np.ndarray:
    """Generalised advantages, Σ (γλ)ᵏ δ[t + k] (Schulman et al. 2016, eq. 16).

    `last` marks rows that the next row does not continue: the end of an episode, for any cause, or of a slot.
    """
    return discounted_sums(td_target(reward, discount, next_value) - value, discount * lam * ~last)


def best_value(values: Any, picking: Any, mask: np.ndarray | None = None) -> Any:
    """Each row's value of the allowed action that `picking` rates highest. All three are `[batch, action]`.

    `values` may have further axes, such as one of quantiles.
    """
    if isinstance(values, Tensor):
        if _is_fixed(values):
            return tensor(best_value(array(values), array(picking), array(mask)))
        picking = picking if mask is None else torch.where(tensor(mask, values.device), picking, -torch.inf)
        return values[torch.arange(len(values), device=values.device), picking.argmax(1)]
    best = (picking if mask is None else np.where(mask, picking, -np.inf)).argmax(1)
    return values.take(row_starts(*values.shape) + best) if values.ndim == 2 else values[np.arange(len(best)), best]
