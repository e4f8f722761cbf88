"""The arithmetic behind the toolkit, on contiguous float32 arrays.

Each function here is written in NumPy, and has a compiled twin in `native/` that serves wherever it could be built.
"""

import importlib
import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

Activation = Literal["tanh", "relu"]
LINEAR, TANH, RELU = range(3)
#: A weight `[outputs, inputs]`, a bias, and the activation's kind.
Layer = tuple[Any, Any, int]


def forwards(layers: Sequence[Layer], inputs: np.ndarray, outputs: np.ndarray, keep: bool) -> Any:
    """Fill `outputs` with the network's. With `keep`, returns what `backwards` needs."""
    kept = [inputs]
    for weight, bias, kind in layers:
        values = kept[-1].dot(np.asarray(weight).T)
        values += bias
        if kind == TANH:
            np.tanh(values, values)
        elif kind == RELU:
            np.maximum(values, 0, out=values)
        kept.append(values)
    outputs[:] = kept[-1]
    return kept if keep else None


def backwards(layers: Sequence[Layer], kept: Any, gradient: np.ndarray, totals: Sequence[Any], back: Any) -> None:
    """Add each weight's and bias's gradient to its total, and put the inputs' in `back`. Any of those may be None."""
    for index, (weight, _, kind) in reversed(list(enumerate(layers))):
        if kind != LINEAR:
            output = kept[index + 1]
            gradient = gradient * (1 - output * output if kind == TANH else output > 0)
        weight_total, bias_total = totals[2 * index : 2 * index + 2]
        if weight_total is not None:
            weight_total += gradient.T.dot(kept[index])
        if bias_total is not None:
            bias_total += gradient.sum(0)
        if index or back is not None:
            gradient = gradient.dot(weight)
    if back is not None:
        back[:] = gradient


def softmax(logits: np.ndarray, probs: np.ndarray, width: int) -> None:
    """Turn `logits` `[batch, width]` into log-probabilities, and fill `probs`."""
    logits -= logits.max(1, keepdims=True)
    total = np.exp(logits, probs).sum(1, keepdims=True)
    probs /= total
    logits -= np.log(total)


def adam(weights: Any, gradient: Any, first: Any, second: Any, rate: float, one: float, two: float, eps: float) -> None:
    """One step, with the decays `one` and `two`. The correction of the moments' bias is in `rate` and `eps`."""
    first += (1 - one) * (gradient - first)
    second += (1 - two) * (gradient * gradient - second)
    weights -= rate * first / (np.sqrt(second) + eps)


def gap(memory: bytearray) -> int:
    """How far into `memory` the first multiple of 64 bytes lies."""
    return -np.frombuffer(memory, np.uint8).ctypes.data % 64


def builds() -> dict[str, Any]:
    """The kernels that this machine can run, by name, the fastest first. The last is this module."""
    names = ["avx512", "avx2", "portable"]
    capability, found = torch.backends.cpu.get_cpu_capability().lower(), {}
    for name in names[names.index(capability) if capability in names else -1 :]:
        try:
            found[name] = importlib.import_module(f"runner.toolkit._{name}")
        except ImportError:
            continue
    return found | {"numpy": sys.modules[__name__]}


BUILD, fastest = next(iter(builds().items()))
