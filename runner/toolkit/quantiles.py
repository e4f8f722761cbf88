"""A return's distribution as N quantiles, at the fractions (i + ½) / N: their loss, and the pooling of several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, tensor
from runner.toolkit.scalars import Loss, closed_loss


def quantile_huber(
    prediction: Tensor, target: Any, *, column: Any = None, weight: Any = None, limit: float = 1
) -> Tensor:
    """mean(w |τᵢ − 1(u < 0)| h(u)) over all pairs u = targetⱼ − predictionᵢ of each row (Dabney et al. 2018, eq. 10).

    `prediction` is `[batch, quantile]`, and `target` is `[batch, atom]`, in any order. With `column` `[batch]`,
    `prediction` is `[batch, option, quantile]`, and `column` picks an option in each row. `weight` is `[batch]`.
    h is as in `huber`.
    """
    _check_shapes(prediction, target, column, weight)

    def plain(values: Tensor) -> Tensor:
        goal, device = tensor(target, values.device).detach(), values.device
        if column is not None:
            values = values[torch.arange(len(values), device=device), tensor(column, device).long()]
        error = goal[:, None, :] - values[:, :, None]
        fraction = (torch.arange(values.shape[1], device=device)[:, None] + 0.5) / values.shape[1]
        slope = error.clamp(-limit, limit)
        each = (torch.where(error < 0, 1 - fraction, fraction) * slope * (error - 0.5 * slope)).mean((1, 2))
        return (each if weight is None else each * tensor(weight, device).detach()).mean()

    if not (is_fast(prediction) and torch.is_grad_enabled()):
        return Loss.of(plain(prediction))
    slope, value = kernels.fastest.quantile_huber(prediction, target, column, weight, limit)
    return closed_loss((value, ((prediction, slope),), plain))


def _check_shapes(prediction: Tensor, target: Any, column: Any, weight: Any) -> None:
    if prediction.ndim != (2 if column is None else 3):
        raise ValueError(
            f"prediction has the shape {list(prediction.shape)}. "
            "It must be [batch, quantile], or [batch, option, quantile] with `column`."
        )
    rows = prediction.shape[0]
    if target.ndim != 2 or target.shape[0] != rows:
        raise ValueError(f"target has the shape {list(target.shape)}, and must be [{rows}, atom].")
    for name, given in (("column", column), ("weight", weight)):
        if given is not None and given.shape != (rows,):
            raise ValueError(f"{name} has the shape {list(given.shape)}, and must be [{rows}].")


def lowest_atoms(quantiles: Sequence[Tensor], count: int) -> Tensor:
    """The lowest `count` in each row, of several tensors `[batch, quantile]` together: sorted, and detached."""
    if is_fast(quantiles[0]):
        return tensor(np.sort(np.concatenate([array(it) for it in quantiles], 1))[:, :count])
    return torch.cat(list(quantiles), 1).detach().sort().values[:, :count]
