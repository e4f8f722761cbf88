"""Activations on float32 arrays. NumPy has the cheaper call and torch the faster loop, so size decides."""

from typing import Literal

import numpy as np
import torch

Activation = Literal["tanh", "relu"]

_LARGE = 4096


def activate(activation: Activation, values: np.ndarray) -> None:
    """In place."""
    if values.size < _LARGE:
        np.tanh(values, values) if activation == "tanh" else np.maximum(values, 0, out=values)
    elif activation == "relu":
        torch.from_numpy(values).relu_()
    else:
        # tanh x = 2 σ(2x) − 1. On AMD cores this takes half the time of either library's tanh.
        values += values
        torch.from_numpy(values).sigmoid_()
        values += values
        values -= 1


def through(activation: Activation, output: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The gradient before the activation, given its output and the gradient after it, which is overwritten."""
    if gradient.size < _LARGE:
        gradient *= output > 0 if activation == "relu" else 1 - output * output
        return gradient
    shared, after = torch.from_numpy(gradient), torch.from_numpy(output)
    if activation == "relu":
        torch.ops.aten.threshold_backward.grad_input(shared, after, 0, grad_input=shared)
    else:
        torch.ops.aten.tanh_backward.grad_input(shared, after, grad_input=shared)
    return gradient
