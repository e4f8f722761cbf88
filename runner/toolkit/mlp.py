"""A multi-layer perceptron that is one autograd node over compiled kernels on the CPU, and ordinary torch elsewhere."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.toolkit import kernels
from runner.toolkit.arrays import is_fast, is_plain, tensor
from runner.toolkit.gradients import Deferred, Seed, Sums, order
from runner.toolkit.kernels import LINEAR, RELU, TANH, Activation, Layer
from runner.toolkit.modules import LightModule, is_unhooked

# Past these the compiled network is no faster than BLAS, which can also use several threads.
_MOST_COMPILED_WEIGHTS = 1 << 19
_MOST_COMPILED_LAYERS = 16
_fingerprint = kernels.fastest.fingerprint


@dataclass(slots=True)
class _Views:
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


class MLP(LightModule):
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
        self._views = _Views()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_views": _Views()}

    def forward(self, inputs: Tensor) -> Tensor:
        return self._pass(inputs, False)

    def predict(self, rows: np.ndarray) -> Tensor:
        """The outputs for an array of inputs, without gradients. For a few rows it is the fastest way."""
        if _is_usual(self) and not is_plain():
            views = self._current_views()
            if found := views.weights and views.kernels.forwards(views.layers, rows, False):
                return found[0]
        with torch.no_grad():
            return self(tensor(rows, next((it.device for it in self.parameters()), "cpu")).float())

    def _pass(self, inputs: Tensor, defer: bool) -> Any:
        if not isinstance(inputs, Tensor):
            raise TypeError(
                f"An MLP takes a tensor, not {type(inputs).__name__}. Use agent.features or toolkit.tensor."
            )
        if not is_fast(inputs):
            return self.plain(inputs)
        views, keep = self._current_views(), torch.is_grad_enabled()
        if not (found := views.weights and views.kernels.forwards(views.layers, inputs, keep)):
            return self.plain(inputs)
        if not keep:
            return found[0]
        done = _Pass(self, views, inputs, *found)
        return done if defer and views.weights[-1].requires_grad else _apply_node(done, inputs, *views.weights)

    def plain(self, values: Tensor, weights: Sequence[Tensor] = ()) -> Tensor:
        """In ordinary torch, with its own weights and biases or with these."""
        function = getattr(torch, self.activation)
        for index, layer in enumerate(self.layers):
            values = nn.functional.linear(values, *weights[2 * index : 2 * index + 2]) if weights else layer(values)
            values = function(values) if index < self.activated else values
        return values

    def _current_views(self) -> _Views:
        views = self._views
        # An optimiser moves parameters into its flat buffer, which leaves older views behind.
        if views.watched[0] is not self.layers._modules or views.fingerprint != _fingerprint(views.watched):
            views = self._views = self._take_views()
        return views

    def _take_views(self) -> _Views:
        modules = list(self.layers)
        hooks = [it for one in modules for it in (one._forward_hooks, one._forward_pre_hooks, one._backward_hooks)]
        watched: Any = (self.layers._modules, *map(vars, modules), *(one._parameters for one in modules), *hooks)
        views = _Views(watched, _fingerprint(watched), modules)
        if any(hooks) or any(type(one) is not nn.Linear or [*one._parameters] != ["weight", "bias"] for one in modules):
            return views
        weights: Any = [it for one in modules for it in one._parameters.values()]
        if not (weights and all(it is not None and is_fast(it) and it.is_contiguous() for it in weights)):
            return views
        kinds = [TANH if self.activation == "tanh" else RELU] * self.activated + [LINEAR] * len(modules)
        arrays = [parameter.numpy(force=True) for parameter in weights]
        views.weights, views.ids = weights, tuple(map(id, weights))
        views.layers = tuple(zip(arrays[::2], arrays[1::2], kinds, strict=False))
        small = len(modules) <= _MOST_COMPILED_LAYERS and max(map(Tensor.numel, weights)) <= _MOST_COMPILED_WEIGHTS
        views.kernels = kernels.fastest if small else kernels
        with torch.enable_grad():
            views.held = modules, [it.view_as(it).grad_fn for it in weights]
        return views


def deferred(module: nn.Module, inputs: Tensor) -> Any:
    """`module(inputs)` for `Categorical`, `huber` or `squared_error` alone. It saves an MLP the making of its node."""
    return module._pass(inputs, True) if isinstance(module, MLP) and _is_usual(module) else module(inputs)


def _is_usual(mlp: MLP) -> bool:
    return type(mlp).forward is MLP.forward and is_unhooked(mlp)


class _Pass(Deferred):
    """One pass forwards, with all that the way back needs."""

    __slots__ = ("inputs", "kept", "mlp", "version", "views")

    def __init__(self, mlp: MLP, views: _Views, inputs: Tensor, output: Tensor, kept: Any) -> None:
        self.mlp, self.views, self.inputs, self.output, self.kept = mlp, views, inputs, output, kept
        self.order, self.version = next(order), views.weights[-1]._version

    def pull_back(self, gradient: np.ndarray, sums: Sums) -> list[Seed]:
        back = _run_back(self, gradient, sums, self.inputs.requires_grad)
        return [] if back is None else [(self.inputs, back)]

    def release(self) -> None:
        if self.views.weights[-1]._version != self.version:
            self.kept = None

    def settle(self) -> Tensor:
        if not self.output.requires_grad:
            with torch.enable_grad():
                self.output = _apply_node(self, self.inputs, *self.views.weights)
        return self.output


def _run_back(node: Any, gradient: Any, sums: Sums, to_input: bool) -> Any:
    """Returns the inputs' gradient, if wanted. A parameter's is added to `sums[id(parameter)]`, if that exists."""
    views = node.views
    if views.weights[-1]._version != node.version:
        raise RuntimeError(
            "A network's weights were changed between computing a loss and taking its gradient. "
            "Compute each loss after the optimiser step that comes before its own."
        )
    return views.kernels.backwards(views.layers, node.kept, gradient, tuple(map(sums.get, views.ids)), to_input)


class MLPNode(torch.autograd.Function):
    """The whole network as one node. `Loss.pass_back` calls `pull_back` directly where it can."""

    @staticmethod
    def forward(node: Any, done: _Pass, inputs: Tensor, *weights: Tensor) -> Tensor:
        # Holding `done` itself would make a cycle, through its output.
        node.mlp, node.views, node.inputs, node.kept = done.mlp, done.views, inputs, done.kept
        node.order, node.version = done.order, done.version
        return done.output

    @staticmethod
    def pull_back(node: Any, output: Tensor, gradient: np.ndarray, sums: Sums) -> list[Seed]:
        back = _run_back(node, gradient, sums, node.inputs.requires_grad)
        return [] if back is None else [(node.inputs, back)]

    @staticmethod
    def backward(node: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sources, needed = [node.inputs, *node.views.weights], node.needs_input_grad[1:]
        if torch.is_grad_enabled():
            # A second derivative is to follow, so the first must be made of differentiable operations. They work on
            # aliases, so that weights which the inputs also came from get only this call's share.
            inputs, *weights = sources = [it.view_as(it) for it in sources]
            wanted = list(itertools.compress(sources, needed))
            found = iter(torch.autograd.grad(node.mlp.plain(inputs, weights), wanted, gradient, create_graph=True))
            return (None, *(next(found) if need else None for need in needed))
        totals = {id(it): torch.zeros_like(it) for it in itertools.compress(sources[1:], needed[1:])}
        back = _run_back(node, gradient, {key: total.numpy() for key, total in totals.items()}, needed[0])
        return (None, None if back is None else tensor(back), *map(totals.get, map(id, sources[1:])))


# `Function.apply` first prepares for functorch, which costs as much as a small layer.
_apply_node = super(torch.autograd.Function, MLPNode).apply
