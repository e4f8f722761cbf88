"""Elementwise work, in place on float32 `[batch, width]` arrays.

`_fused.c` does each in one pass, and takes the place of these where it could be compiled at install.
"""

import importlib
from typing import Literal

import numpy as np

Activation = Literal["tanh", "relu"]

LINEAR, TANH, RELU = range(3)


def numpy_activate(values: np.ndarray, bias: np.ndarray, kind: int) -> None:
    values += bias
    if kind == TANH:
        np.tanh(values, values)
    elif kind == RELU:
        np.maximum(values, 0, out=values)


def numpy_through(gradient: np.ndarray, output: np.ndarray, bias_total: np.ndarray, kind: int) -> None:
    """Take `gradient` back through the activation that gave `output`, and add the bias's share to `bias_total`."""
    if kind != LINEAR:
        gradient *= 1 - output * output if kind == TANH else output > 0
    bias_total += gradient.sum(0)


def numpy_softmax(logits: np.ndarray, probs: np.ndarray, width: int) -> None:
    """Turn `logits` into log-probabilities, and fill `probs`."""
    logits -= logits.max(1, keepdims=True)
    total = np.exp(logits, probs).sum(1, keepdims=True)
    probs /= total
    logits -= np.log(total)


try:
    _fused = importlib.import_module("runner.toolkit._fused")
    activate, through, softmax, COMPILED = _fused.activate, _fused.through, _fused.softmax, True
except ImportError:
    activate, through, softmax, COMPILED = numpy_activate, numpy_through, numpy_softmax, False
