"""The arithmetic behind the toolkit, and the way between NumPy and torch.

Each kernel is written here in NumPy, and has a compiled twin in `native/`. Call it as `kernels.fastest.NAME`. The
rows of a batch may be arrays or tensors of any type. Weights, and what changes in place, are contiguous float32 arrays.
"""

import importlib
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

Activation = Literal["tanh", "relu", "elu", "gelu", "silu", "leaky_relu", "selu", "mish"]
LINEAR, TANH, RELU = range(3)
#: A weight `[outputs, inputs]`, a bias, and the activation's kind. A norm's scale, shift and epsilon may follow.
#: For a layer norm before the activation, then the share and the seed of the dropout before that. For a batch renorm
#: of the inputs, then its running mean and variance, `[4, inputs]` to keep the pass's statistics in, its momentum,
#: which is 0 in eval mode, and whether it corrects. A network has renorms in all its layers or in none.
Layer = tuple[Any, ...]
#: The length of a layer with each.
LAYER_NORMED, RENORMED = 8, 11
_MOST_RATIO, _MOST_GAP = 3, 5
#: Up to this many numbers, the compiled kernels copy between arrays and tensors, which is cheaper than sharing.
_SMALL = 1 << 14


def to_array(values: Any) -> Any:
    """A tensor's values, which the array may share. Anything else is passed on."""
    return values.numpy(force=True) if isinstance(values, Tensor) else values


def small_tensor(values: Any) -> Tensor | None:
    """An aligned copy of a small float32 array of up to two axes. For anything else, None."""
    small = type(values) is np.ndarray and values.dtype == np.float32 and values.size <= _SMALL and values.ndim <= 2
    return _aligned(values) if small else None


def _aligned(values: np.ndarray) -> Tensor:
    """MKL rounds differently at different alignments, and NumPy's vary from one launch to the next."""
    memory = np.empty(values.nbytes + 64, np.uint8)
    copy = np.ndarray(values.shape, np.float32, memory, -memory.ctypes.data % 64)
    copy[...] = values
    return torch.from_numpy(copy)


def _read(values: Any, dtype: Any = np.float32) -> Any:
    return None if values is None else np.asarray(to_array(values), dtype)


def _columns(values: Any, width: int) -> np.ndarray:
    columns = _read(values, np.int64).reshape(-1)
    if (outside := columns[(columns < 0) | (columns >= width)]).size:
        raise ValueError(f"The action or column {outside[0]} was given, and it must be 0 to {width - 1}.")
    return columns


def read_steps(results: list[Any], width: int, keys: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray] | None:
    """The float32 observations and the float64 rewards in some results of Gymnasium's `step`.

    None unless all are finite, each observation is a vector of `width`, and no `info` has one of `keys`.
    """
    try:
        raw, given, _, _, infos = zip(*results, strict=True)
        if any(key in info for info in infos if info for key in keys):
            return None
        observations, rewards = np.array(raw, np.float32), np.array([*map(float, given)])
    except (ValueError, TypeError):
        return None
    usual = observations.shape[1:] == (width,) and np.isfinite(observations).all() and np.isfinite(rewards).all()
    return (observations, rewards) if usual else None


def take_rows(column: Any, rows: np.ndarray) -> Any:
    return column.take(rows, 0)


def write_row(columns: dict[str, Any], row: Mapping[str, Any], time: Any) -> list[str]:
    """Write into columns `[slot, time, ...]`, at one time or at an array with each slot's own.

    Returns the names that it leaves to the caller's indexing. Here that is all, as NumPy has no shorter way.
    """
    return list(columns)


def fingerprint(dicts: tuple[dict[Any, Any], ...]) -> Any:
    """It changes when a dict gains, loses or replaces a value, and when a tensor among those moves in memory."""
    return [[(id(it), isinstance(it, Tensor) and it.data_ptr()) for it in one.values()] for one in dicts]


def forwards(layers: Sequence[Layer], inputs: Any, keep: bool) -> tuple[Tensor, Any] | None:
    """The network's outputs and, with `keep`, what `backwards` needs. None if `inputs` are not rows of its width."""
    kept = [np.ascontiguousarray(_read(inputs))]
    if kept[0].shape[1:] != layers[0][0].shape[1:]:
        return None
    standards = []
    for layer in layers:
        (weight, bias, kind, *norm), values = layer, kept[-1]
        if len(layer) == RENORMED:
            scale, shift, eps, mean, variance, used, momentum, corrects = norm
            used[0], used[1], used[2], used[3] = renorm_statistics(values, eps, mean, variance, momentum, corrects)
            standard = (values - used[0]) / used[1]
            standards.append((standard, values := standard * (used[2] * scale) + (used[3] * scale + shift)))
        values = values.dot(weight.T)
        values += bias
        if len(layer) == LAYER_NORMED:
            scale, shift, eps, dropout, seed = norm
            values *= (mask := dropout_mask(values.shape, dropout, seed))
            values -= values.mean(1, keepdims=True)
            inverse = 1 / np.sqrt(np.square(values).mean(1, keepdims=True) + eps)
            standards.append((values * inverse, mask * inverse))
            values = standards[-1][0] * scale + shift
        if kind == TANH:
            np.tanh(values, values)
        elif kind == RELU:
            np.maximum(values, 0, out=values)
        kept.append(values)
    return _aligned(kept[-1]), (kept, standards) if keep else None


def backwards(layers: Sequence[Layer], kept: Any, gradient: Any, totals: Sequence[Any], to_inputs: bool) -> Any:
    """Add each array's gradient to its total, unless that is None. Returns the inputs', if it is wanted."""
    gradient, values, standards, left = np.ascontiguousarray(_read(gradient)), kept[0], list(kept[1]), list(totals)
    for index, layer in reversed(list(enumerate(layers))):
        (weight, _, kind, *norm), inputs = layer, values[index]
        shift_total, scale_total = (left.pop(), left.pop()) if norm else (None, None)
        if kind != LINEAR:
            output = values[index + 1]
            gradient = gradient * (1 - output * output if kind == TANH else output > 0)
        if len(layer) == LAYER_NORMED:
            standard, factor = standards.pop()
            _add(shift_total, gradient.sum(0))
            _add(scale_total, (gradient * standard).sum(0))
            gradient = _unstandardised(gradient * norm[0], standard, 1) * factor
        elif norm:
            standard, inputs = standards.pop()
        if (total := left.pop()) is not None:
            total += gradient.sum(0)
        if (total := left.pop()) is not None:
            total += gradient.T.dot(inputs)
        if index or to_inputs or len(layer) == RENORMED:
            gradient = gradient.dot(weight)
        if len(layer) == RENORMED:
            scale, (_, spread, ratio, gap), momentum = norm[0], norm[5], norm[6]
            _add(shift_total, total := gradient.sum(0))
            _add(scale_total, (gradient * standard).sum(0) * ratio + total * gap)
            gradient = (_unstandardised(gradient, standard, 0) if momentum else gradient) * (scale * ratio / spread)
    return gradient if to_inputs else None


def _add(total: Any, more: np.ndarray) -> None:
    if total is not None:
        total += more


def _unstandardised(gradient: np.ndarray, standard: np.ndarray, axis: int) -> np.ndarray:
    """Less what acts through the mean and the spread along `axis`."""
    return gradient - gradient.mean(axis, keepdims=True) - standard * (gradient * standard).mean(axis, keepdims=True)


def dropout_mask(shape: tuple[int, ...], dropout: float, seed: int) -> Any:
    """0 for a unit that is dropped, and else 1 / (1 − dropout), by MurmurHash3's mix of the seed plus its place."""
    if not dropout:
        return 1.0
    mixed = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape) + np.uint32(seed & 0xFFFFFFFF)
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
    return (mixed >> 8 >= int(np.float32(dropout) * 2**24)) / np.float32(1 - dropout)


def renorm_statistics(values: Any, eps: float, mean: Any, variance: Any, momentum: float, corrects: Any) -> Any:
    """Each column's centre, spread, r and d, for arrays or tensors. The running `mean` and `variance` move in place."""
    running = (variance + eps) ** 0.5
    if not momentum:
        # A copy, as the running mean may move before the gradient is taken.
        return mean + 0, running, 1, 0
    centre = values[0] + (values - values[0]).mean(0)
    own = ((values - centre) ** 2).mean(0)
    spread = (own + eps) ** 0.5
    # A factor, since a branch would wait for a GPU.
    ratio = 1 + corrects * ((spread / running).clip(1 / _MOST_RATIO, _MOST_RATIO) - 1)
    gap = corrects * ((centre - mean) / running).clip(-_MOST_GAP, _MOST_GAP)
    mean += momentum * (centre - mean)
    variance += momentum * (own - variance)
    return centre, spread, ratio, gap


def _log_softmax(logits: Any) -> np.ndarray:
    logits = _read(logits)
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def choose(logits: Any, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An action for each row and its log-probability, given a float64 from 0 to 1 for each."""
    log_probs = _log_softmax(logits)
    sums = np.exp(log_probs).cumsum(1, np.float64)
    action = (sums > uniform[:, None] * sums[:, -1:]).argmax(1)
    return action, log_probs[np.arange(len(action)), action]


def score(logits: Any, action: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each action's log-probability, and the gradient of that with respect to the logits."""
    log_probs = _log_softmax(logits)
    slope, taken = -np.exp(log_probs), (np.arange(len(action)), _columns(action, log_probs.shape[1]))
    slope[taken] += 1
    return log_probs[taken], slope


def entropy(logits: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's entropy, and the gradient of that with respect to the logits."""
    probs = np.exp(log_probs := _log_softmax(logits))
    entropies = -np.vecdot(probs, log_probs)
    return entropies, -probs * (log_probs + entropies[:, None])


def scale_rows(values: Any, factors: Any) -> np.ndarray:
    return _read(values) * _read(factors)[:, None]


def scale(values: np.ndarray, factor: float) -> None:
    values *= factor


def scaled(values: Any, factor: float) -> np.ndarray:
    return _read(values) * factor


def clear(values: np.ndarray) -> None:
    values.fill(0)


def surrogate(log_prob: Any, old: Any, advantage: Any, clip: float) -> tuple[np.ndarray, float]:
    """The gradient of PPO's policy loss with respect to `log_prob`, and the loss."""
    ratio, loss = np.exp(_read(log_prob) - _read(old)), -_read(advantage) / len(advantage)
    free, held = ratio * loss, ratio.clip(1 - clip, 1 + clip) * loss
    return np.where(held > free, 0, free), float(np.maximum(free, held).sum())


def huber(values: Any, target: Any, column: Any, weight: Any, limit: float, scale: float) -> tuple[np.ndarray, float]:
    """The gradient of `scale` times the Huber loss, and that loss. `column` and `weight` may be None."""
    values, target, column, weight = _read(values), _read(target), _read(column, np.int64), _read(weight)
    rows = values.size if column is None else len(values)
    if any(it is not None and it.size != rows for it in (target, column, weight)):
        raise ValueError("expected arrays of matching sizes")
    width = math.prod(values.shape[1:])
    taken = ... if column is None else np.arange(rows) * width + _columns(column, width)
    error, slope = values.reshape(-1)[taken] - target.reshape(-1), np.zeros(values.shape, np.float32)
    pull = error.clip(-limit, limit)
    slope.reshape(-1)[taken] = gradient = pull * (1 if weight is None else weight.reshape(-1)) * (scale / rows)
    return slope, float(gradient @ (error - 0.5 * pull))


def quantile_huber(values: Any, target: Any, column: Any, weight: Any, limit: float) -> tuple[np.ndarray, float]:
    """The gradient of the quantile Huber loss, and that loss. `column` and `weight` may be None."""
    values, target, column, weight = _read(values), _read(target), _read(column, np.int64), _read(weight)
    axes_fit = values.ndim == (2 if column is None else 3) and target.ndim == 2 and values.size and target.size
    if not axes_fit or any(it is not None and len(it) != len(values) for it in (target, column, weight)):
        raise ValueError("expected arrays of matching sizes")
    taken: Any = ... if column is None else (np.arange(len(values)), _columns(column, values.shape[1]))
    error, slope = target[:, :, None] - values[taken][:, None], np.zeros(values.shape, np.float32)
    fraction, pull = (np.arange(error.shape[2], dtype=np.float32) + 0.5) / error.shape[2], error.clip(-limit, limit)
    weighted = pull * np.abs(fraction - (error < 0)) * ((1 if weight is None else weight[:, None, None]) / error.size)
    slope[taken] = -weighted.sum(1)
    return slope, float(np.vdot(weighted, error - 0.5 * pull))


def standardise(values: Any, epsilon: float) -> np.ndarray:
    centred = (values := _read(values)) - values.mean()
    return centred / (centred.std(ddof=1) + epsilon)


def discounted_sums(values: Any, decay: Any) -> np.ndarray:
    """sum[t] = values[t] + decay[t] × sum[t + 1], worked out in float64. The two have one shape."""
    return scan(_read(values, np.float64), _read(decay, np.float64)).astype(np.float32)


def scan(values: Any, decay: Any) -> Any:
    """The same sums for arrays or tensors, by doubling the reach in each pass (Hillis and Steele 1986)."""
    sums, decay, reach = values + 0, decay + 0, 1
    while reach < len(sums):
        sums[:-reach] += decay[:-reach] * sums[reach:]
        decay[:-reach] = decay[:-reach] * decay[reach:]
        reach *= 2
    return sums


def adam(weights: Any, gradient: Any, first: Any, second: Any, rate: float, one: float, two: float, eps: float) -> None:
    """One step, with the decays `one` and `two`. The correction of the moments' bias is in `rate` and `eps`."""
    first += (1 - one) * (gradient - first)
    second += (1 - two) * (gradient * gradient - second)
    weights -= rate * first / (np.sqrt(second) + eps)


def connect(build: Any, exchange: bool = True) -> bool:
    """Show torch to a compiled build. Returns whether it can use DLPack's exchange table, which older torches lack."""
    table = getattr(Tensor, "__dlpack_c_exchange_api__", None) if exchange else None
    return build.use_torch(Tensor, torch.nn.Parameter, torch.from_numpy, table)


def builds() -> dict[str, Any]:
    """The kernels that this machine can run, by name, the fastest first. The last is this module."""
    names = ["avx512", "avx2", "portable"]
    capability, found = torch.backends.cpu.get_cpu_capability().lower(), {}
    for name in names[names.index(capability) if capability in names else -1 :]:
        try:
            found[name] = importlib.import_module(f"runner.toolkit._{name}")
        except ImportError:
            continue
        connect(found[name])
    return found | {"numpy": sys.modules[__name__]}


BUILD, fastest = next(iter(builds().items()))
