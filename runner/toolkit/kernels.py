"""The arithmetic behind the toolkit, on contiguous arrays: float32 for values, and int64 for actions and columns.

Each kernel is written here in NumPy, and has a compiled twin in `native/`. Call it as `kernels.fastest.NAME`.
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


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def choose(logits: np.ndarray, uniform: np.ndarray, action: np.ndarray, log_prob: np.ndarray) -> None:
    """Draw an action for each row, given a float64 from 0 to 1 for each."""
    log_probs = _log_softmax(logits)
    sums = np.exp(log_probs).cumsum(1, np.float64)
    action[:] = (sums > uniform[:, None] * sums[:, -1:]).argmax(1)
    log_prob[:] = log_probs[np.arange(len(action)), action]


def score(logits: np.ndarray, action: np.ndarray, log_prob: np.ndarray, slope: np.ndarray) -> None:
    """Fill in each action's log-probability, and the gradient of that with respect to the logits."""
    log_probs, taken = _log_softmax(logits), (np.arange(len(action)), action)
    log_prob[:], slope[:] = log_probs[taken], -np.exp(log_probs)
    slope[taken] += 1


def entropy(logits: np.ndarray, entropies: np.ndarray, slope: np.ndarray) -> None:
    """Fill in each row's entropy, and the gradient of that with respect to the logits."""
    probs = np.exp(log_probs := _log_softmax(logits))
    entropies[:] = -np.vecdot(probs, log_probs)
    slope[:] = -probs * (log_probs + entropies[:, None])


def scale_rows(values: np.ndarray, factors: np.ndarray, scaled: np.ndarray) -> None:
    np.multiply(values, factors[:, None], scaled)


def surrogate(log_prob: np.ndarray, old: np.ndarray, advantage: np.ndarray, slope: np.ndarray, clip: float) -> float:
    """PPO's policy loss. Its gradient with respect to `log_prob` goes to `slope`."""
    ratio, loss = np.exp(log_prob - old), -advantage / len(advantage)
    free, held = ratio * loss, ratio.clip(1 - clip, 1 + clip) * loss
    slope[:] = np.where(held > free, 0, free)
    return float(np.maximum(free, held).sum())


def huber(values: Any, target: Any, column: Any, weight: Any, slope: np.ndarray, limit: float, scale: float) -> float:
    """`scale` times the Huber loss. Its gradient goes to `slope`, all 0 so far. `column` and `weight` may be None."""
    taken = ... if column is None else np.arange(len(values)) * values.shape[1] + column.reshape(-1)
    error = values.reshape(-1)[taken] - target.reshape(-1)
    pull = error.clip(-limit, limit)
    slope.reshape(-1)[taken] = gradient = pull * (1 if weight is None else weight.reshape(-1)) * (scale / len(error))
    return float(gradient @ (error - 0.5 * pull))


def standardise(values: np.ndarray, epsilon: float) -> None:
    values -= values.mean()
    values /= values.std(ddof=1) + epsilon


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
