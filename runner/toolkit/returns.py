"""Returns and advantages, as pure functions of arrays whose first axis is time.

`discount` is γ for each row, and 0 where the episode terminated. A time limit does not terminate.
"""

import numpy as np

from runner.toolkit.arrays import row_starts


def td_target(reward: np.ndarray, discount: np.ndarray, next_value: np.ndarray) -> np.ndarray:
    """r + γ V(s′) (Sutton 1988)."""
    return reward + discount * next_value


def discounted_sums(values: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """sum[t] = values[t] + decay[t] × sum[t + 1], from the end backwards."""
    # Python's floats are several times faster than NumPy's scalars.
    items, factors = (values.tolist(), decay.tolist()) if values.ndim == 1 else (list(values), list(decay))
    total = 0.0
    for time in reversed(range(len(items))):
        total = items[time] = items[time] + factors[time] * total
    return np.array(items, np.float32)


def gae(
    reward: np.ndarray, discount: np.ndarray, value: np.ndarray, next_value: np.ndarray, last: np.ndarray, lam: float
) -> np.ndarray:
    """Generalised advantages, Σ (γλ)ᵏ δ[t + k] (Schulman et al. 2016, eq. 16).

    `last` marks rows that the next row does not continue: the end of an episode, for any cause, or of a slot.
    """
    return discounted_sums(td_target(reward, discount, next_value) - value, discount * lam * ~last)


def best_value(values: np.ndarray, picking: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Each row's value of the allowed action that `picking` rates highest. All three are `[batch, action]`."""
    best = (picking if mask is None else np.where(mask, picking, -np.inf)).argmax(1)
    return values.take(row_starts(*values.shape) + best)
