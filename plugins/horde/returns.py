"""The demons' returns, as a pure function of arrays `[time, ..., demon]`."""

import numpy as np

from runner.toolkit import discounted_sums


def corrected_errors(error: np.ndarray, decay: np.ndarray, n_step: np.ndarray) -> np.ndarray:
    """Return minus prediction: A[t] = error[t] + decay[t] A[t + 1], over at most `n_step` terms where that is not 0.

    With error = ρ δ and decay = γ λ min(1, ρ), this is V-trace (Espeholt et al. 2018) with ρ̄ = ∞ and c̄ = 1. As ρ is
    not cut where it weighs δ, the fixed point is the target policy's value, however far that is from the behaviour.
    """
    short = n_step > 0
    sums = np.empty_like(error) if short.all() else discounted_sums(error, decay)
    if short.any():
        error, decay, limit = error[..., short], decay[..., short], n_step[short]
        total = error.copy()
        for terms in range(2, min(int(limit.max()), len(error)) + 1):
            total[:-1] = np.where(terms <= limit, error[:-1] + decay[:-1] * total[1:], total[:-1])
        sums[..., short] = total
    return sums
