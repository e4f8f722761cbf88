"""An MLP's modules as the layers that the kernels take."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.toolkit import kernels
from runner.toolkit.arrays import is_fast
from runner.toolkit.kernels import LAYER_NORMED, LINEAR, RELU, RENORMED, TANH, Layer
from runner.toolkit.modules import GLOBAL_HOOKS
from runner.toolkit.renorm import BatchRenorm, renormalised

# Past these the compiled network is no faster than BLAS, which can also use several threads.
_MOST_COMPILED_WEIGHTS = 1 << 19
_MOST_COMPILED_LAYERS = 16
_COMPILED_ACTIVATIONS = {"tanh": TANH, "relu": RELU}


@dataclass(slots=True)
class Views:
    """The parameters as the kernels take them, for as long as the `watched` dicts keep their `fingerprint`."""

    #: The layers by name, and then each one's attributes, parameters and hooks.
    watched: tuple[dict[Any, Any], ...] = ({},)
    fingerprint: Any = None
    #: The layers, whose ids are in the fingerprint, and gradient edges, which autograd would make anew for each call.
    held: Any = None
    #: Empty if the kernels cannot serve, as when a layer has been wrapped or given a hook.
    weights: Sequence[Tensor] = ()
    ids: tuple[int, ...] = ()
    layers: tuple[Layer, ...] = ()
    kernels: Any = None
    #: Whether each pass needs layers of its own. They follow from the dropout, or from each renorm and its count.
    varies: bool = False
    dropout: Any = None
    renorms: Sequence[tuple[BatchRenorm, np.ndarray]] = ()

    def for_pass(self, rows: int) -> tuple[Layer, ...]:
        if self.renorms:
            return tuple([_renormed(it, *own, rows) for it, own in zip(self.layers, self.renorms, strict=True)])
        if not self.dropout.training:
            return self.layers
        # From torch's generator, as torch's own dropout is.
        seeds = iter(torch.randint(1 << 32, (len(self.layers),), device="cpu").tolist())
        return tuple([(*it[:6], self.dropout.p, next(seeds)) if len(it) == LAYER_NORMED else it for it in self.layers])


def _renormed(layer: Layer, renorm: BatchRenorm, batches: np.ndarray, rows: int) -> Layer:
    momentum, count = renorm.momentum if renorm.training and rows > 1 else 0.0, batches.item()
    batches[()] = count + bool(momentum)
    return (*layer, np.empty((4, len(layer[3])), np.float32), momentum, count >= renorm.warmup)


def take_views(mlp: Any) -> Views:
    linears, norms, renorms, dropout = list(mlp.layers), list(mlp.norms or ()), list(mlp.renorms or ()), mlp.dropout
    modules = [*linears, *norms, *renorms] + [dropout] * (dropout is not None)
    hooks = [it for one in modules for it in (one._forward_hooks, one._forward_pre_hooks, one._backward_hooks)]
    hooks += GLOBAL_HOOKS
    watched = [it._modules for it in (mlp.layers, mlp.norms, mlp.renorms) if it is not None]
    # Not the attributes of those whose modes are switched. `for_pass` reads them.
    watched += [*map(vars, linears + norms), *(it._parameters for it in modules), *(it._buffers for it in renorms)]
    views = Views(every := (*watched, *hooks), kernels.fastest.fingerprint(every), modules)

    types = ((nn.Linear, linears), (nn.LayerNorm, norms), (BatchRenorm, renorms))
    usual = all(type(it) is cls and [*it._parameters] == ["weight", "bias"] for cls, own in types for it in own)
    # The kernels have one kind of norm at a time, and drop units only on their way into a layer norm.
    usual &= not (norms and renorms)
    usual &= dropout is None or (type(dropout) is nn.Dropout and dropout.p < 1 and bool(norms))
    if not usual or any(hooks) or mlp.activation not in _COMPILED_ACTIVATIONS:
        return views
    pairs = list(itertools.zip_longest(linears, norms or renorms))
    weights = [it for pair in pairs for one in pair if one is not None for it in one._parameters.values()]
    if not (weights and all(it is not None and is_fast(it) and it.is_contiguous() for it in weights)):
        return views
    kinds = [_COMPILED_ACTIVATIONS[mlp.activation]] * mlp.activated + [LINEAR] * len(linears)
    views.weights, views.ids = weights, tuple(map(id, weights))
    views.layers = tuple(_layer(kind, *pair) for kind, pair in zip(kinds, pairs, strict=False))
    views.varies, views.dropout = bool(renorms or dropout), dropout
    views.renorms = [(it, it.batches.numpy()) for it in renorms]
    small = len(linears) <= _MOST_COMPILED_LAYERS and max(map(Tensor.numel, weights)) <= _MOST_COMPILED_WEIGHTS
    views.kernels = kernels.fastest if small else kernels
    with torch.enable_grad():
        views.held = modules, [it.view_as(it).grad_fn for it in weights]
    return views


def _layer(kind: int, linear: Any, norm: Any) -> Layer:
    own = (linear.weight.numpy(force=True), linear.bias.numpy(force=True), kind)
    if norm is None:
        return own
    rest = (norm.mean.numpy(), norm.variance.numpy()) if type(norm) is BatchRenorm else (0.0, 0)
    return (*own, norm.weight.numpy(force=True), norm.bias.numpy(force=True), norm.eps, *rest)


def again(layers: Sequence[Layer], values: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """A pass of the kernels in ordinary torch, with its dropout and statistics. `weights` stand for its arrays."""
    pairs = zip(weights[::2], weights[1::2], strict=True)
    for layer in layers:
        linear, (_, _, kind, *norm) = next(pairs), layer
        if len(layer) == RENORMED:
            values = renormalised(values, *next(pairs), norm[2], torch.tensor(norm[5]), bool(norm[6]))
        values = nn.functional.linear(values, *linear)
        if len(layer) == LAYER_NORMED:
            values = values * torch.as_tensor(kernels.dropout_mask(values.shape, *norm[3:]))
            values = nn.functional.layer_norm(values, values.shape[1:], *next(pairs), norm[2])
        values = values.tanh() if kind == TANH else values.relu() if kind == RELU else values
    return values
