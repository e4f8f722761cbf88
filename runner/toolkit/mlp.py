"""A multi-layer perceptron that is one autograd node over compiled kernels on the CPU, and ordinary torch elsewhere."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runner.toolkit import kernels
from runner.toolkit.arrays import aligned, array, is_fast, tensor
from runner.toolkit.gradients import Seed, Sums, order
from runner.toolkit.kernels import LINEAR, RELU, TANH, Activation, Layer
from runner.toolkit.modules import Lean

# Past these the compiled network is no faster than BLAS, which can also use several threads.
_MOST_COMPILED_WEIGHTS = 1 << 19
_MOST_COMPILED_LAYERS = 16


class _Views(NamedTuple):
    """The parameters as the kernels take them, for as long as they stay at `addresses`."""

    addresses: list[int]
    #: Empty if the kernels cannot serve, as when a layer has been wrapped or given a hook.
    weights: Sequence[Tensor] = ()
    layers: tuple[Layer, ...] = ()
    kernels: Any = None
    #: Autograd makes these anew for each call, unless something holds them.
    edges: Any = None


class MLP(Lean):
    """`inputs` → `hidden` → `outputs`. With `outputs=None` it ends on the last hidden layer's activation.

    With a `gain`, weights are orthogonal, scaled by √2 in hidden layers and by `gain` in the output layer, and biases
    are zero. Without one they are torch's defaults.
    """

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int | None,
        activation: Activation = "tanh",
        gain: float | None = None,
    ) -> None:
        super().__init__()
        sizes = [inputs, *hidden] if outputs is None else [inputs, *hidden, outputs]
        self.inputs, self.size = inputs, sizes[-1]
        self.activation = activation
        self.activated = len(hidden)
        layers = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
        for index, layer in enumerate(layers if gain is not None else ()):
            nn.init.orthogonal_(layer.weight, math.sqrt(2) if index < self.activated else gain)  # type: ignore[arg-type]
            nn.init.zeros_(layer.bias)
        self.layers = nn.ModuleList(layers)
        self._views = _Views([])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_views": _Views([])}

    def forward(self, inputs: Tensor) -> Tensor:
        if not (is_fast(inputs) and inputs.ndim == 2 and inputs.shape[1] == self.inputs):
            return self.plain(inputs)
        layers = self.layers._modules.values()
        weights: Any = [it for layer in layers if not _hooked(layer) for it in layer._parameters.values()]
        # An optimiser moves parameters into its flat buffer, which leaves older views behind.
        if (addresses := [it is not None and it.data_ptr() for it in weights]) != self._views.addresses:
            self._views = self._take_views(weights, addresses)
        views = self._views
        if not views.weights:
            return self.plain(inputs)
        if torch.is_grad_enabled():
            return _apply_node(self, views, inputs, *views.weights)
        return _run(views, inputs, False)[0]

    def plain(self, values: Tensor, weights: Sequence[Tensor] = ()) -> Tensor:
        """In ordinary torch, with its own weights and biases or with these."""
        function = getattr(torch, self.activation)
        for index, layer in enumerate(self.layers):
            values = nn.functional.linear(values, *weights[2 * index : 2 * index + 2]) if weights else layer(values)
            values = function(values) if index < self.activated else values
        return values

    def _take_views(self, weights: list[Any], addresses: list[int]) -> _Views:
        usual = [it for layer in self.layers if type(layer) is nn.Linear for it in (layer.weight, layer.bias)]
        if not (
            len(weights) == 2 * len(self.layers) > 0
            and list(map(id, weights)) == list(map(id, usual))
            and all(it is not None and is_fast(it) and it.is_contiguous() for it in weights)
        ):
            return _Views(addresses)
        kinds = [TANH if self.activation == "tanh" else RELU] * self.activated + [LINEAR] * len(self.layers)
        buffers = [array(parameter).data for parameter in weights]
        layers = tuple(zip(buffers[::2], buffers[1::2], kinds, strict=False))
        small = len(layers) <= _MOST_COMPILED_LAYERS and max(map(Tensor.numel, weights)) <= _MOST_COMPILED_WEIGHTS
        with torch.enable_grad():
            edges = [it.view_as(it).grad_fn for it in weights]
        return _Views(addresses, weights, layers, kernels.fastest if small else kernels, edges)


def _hooked(layer: Any) -> Any:
    return layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks


def _run(views: _Views, inputs: Tensor, keep: bool) -> tuple[Tensor, Any]:
    """The output and, with `keep`, what the way back needs. Gradients must be off."""
    values = np.ascontiguousarray(inputs.numpy())
    outputs = aligned(len(values), len(views.layers[-1][1]))
    kept = views.kernels.forwards(views.layers, values, outputs, keep)
    return torch.from_numpy(outputs), kept


def _run_back(node: Any, gradient: np.ndarray, sums: Sums, to_input: bool) -> Any:
    """Returns the inputs' gradient, if wanted. A parameter's is added to `sums[id(parameter)]`, if that exists."""
    views = node.views
    if views.weights[-1]._version != node.version:
        raise RuntimeError(
            "A network's weights were changed between computing a loss and taking its gradient. "
            "Compute each loss after the optimiser step that comes before its own."
        )
    back = np.empty(node.inputs.shape, np.float32) if to_input else None
    totals = tuple(map(sums.get, map(id, views.weights)))
    views.kernels.backwards(views.layers, node.kept, np.ascontiguousarray(gradient, np.float32), totals, back)
    return back


class MLPNode(torch.autograd.Function):
    """The whole network as one node. `Loss.backward` calls `pull_back` directly where it can."""

    @staticmethod
    def forward(node: Any, mlp: MLP, views: _Views, inputs: Tensor, *weights: Tensor) -> Tensor:
        output, node.kept = _run(views, inputs, True)
        node.mlp, node.views, node.inputs = mlp, views, inputs
        node.order, node.version = next(order), weights[-1]._version
        return output

    @staticmethod
    def pull_back(node: Any, output: Tensor, gradient: np.ndarray, sums: Sums) -> list[Seed]:
        back = _run_back(node, gradient, sums, node.inputs.requires_grad)
        return [] if back is None else [(node.inputs, back)]

    @staticmethod
    def backward(node: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sources, needed = [node.inputs, *node.views.weights], node.needs_input_grad[2:]
        if torch.is_grad_enabled():
            # A second derivative is to follow, so the first must be made of differentiable operations. They work on
            # aliases, so that weights which the inputs also came from get only this call's share.
            inputs, *weights = sources = [it.view_as(it) for it in sources]
            wanted = list(itertools.compress(sources, needed))
            found = iter(torch.autograd.grad(node.mlp.plain(inputs, weights), wanted, gradient, create_graph=True))
            return (None, None, *(next(found) if need else None for need in needed))
        totals = {id(it): torch.zeros_like(it) for it in itertools.compress(sources[1:], needed[1:])}
        back = _run_back(node, array(gradient), {key: total.numpy() for key, total in totals.items()}, needed[0])
        return (None, None, None if back is None else tensor(back), *map(totals.get, map(id, sources[1:])))


# `Function.apply` first prepares for functorch, which costs as much as a small layer.
_apply_node = super(torch.autograd.Function, MLPNode).apply
