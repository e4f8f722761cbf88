"""A multi-layer perceptron that is one autograd node over compiled kernels on the CPU, and ordinary torch elsewhere."""

import contextvars
import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from runner.toolkit import kernels
from runner.toolkit.arrays import is_fast, tensor
from runner.toolkit.gradients import Seed, Step, Sums, order
from runner.toolkit.kernels import Activation, Layer
from runner.toolkit.layers import Views, again, take_views
from runner.toolkit.modules import LightModule
from runner.toolkit.renorm import BatchRenorm

_fingerprint = kernels.fastest.fingerprint
#: A network that is to make no node, and a list to which it adds its pass instead.
_lazy: contextvars.ContextVar[Any] = contextvars.ContextVar("lazy_network", default=(None, None))


class MLP(LightModule):
    """`inputs` → `hidden` → `outputs`. With `outputs=None` it ends on the last hidden layer's activation.

    With a `gain`, weights are orthogonal, scaled by √2 in hidden layers and by `gain` in the output layer, and biases
    are zero. Without one they are torch's defaults. `layer_norm` normalises each hidden layer before its activation.
    In train mode, the share `dropout` of each hidden layer is dropped before that.
    """

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int | None,
        activation: Activation = "tanh",
        gain: float | None = None,
        layer_norm: bool = False,
        dropout: float = 0.0,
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
        self.norms = nn.ModuleList(map(nn.LayerNorm, hidden)) if layer_norm else None
        self.dropout = nn.Dropout(dropout) if dropout else None
        self.renorms: nn.ModuleList | None = None
        self._views = Views()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_views": Views()}

    def forward(self, inputs: Tensor) -> Tensor:
        if not isinstance(inputs, Tensor):
            raise TypeError(
                f"An MLP takes a tensor, not {type(inputs).__name__}. Use agent.features or toolkit.tensor."
            )
        if not is_fast(inputs):
            return self.plain(inputs)
        views, keep = self._views, torch.is_grad_enabled()
        # An optimiser moves parameters into its flat buffer, which leaves older views behind.
        if views.watched[0] is not self.layers._modules or views.fingerprint != _fingerprint(views.watched):
            views = self._views = take_views(self)
        layers = views.for_pass(len(inputs)) if views.varies else views.layers
        if not (found := views.weights and views.kernels.forwards(layers, inputs, keep)):
            return self.plain(inputs)
        if not keep:
            return found[0]
        step = Pass(views, layers, inputs, found[1])
        network, passes = _lazy.get()
        if network is self and views.weights[-1].requires_grad:
            step.numbers = found[0]
            passes.append(step)
            return found[0]
        return _apply_node(step, found, inputs, *views.weights)

    def plain(self, values: Tensor) -> Tensor:
        """In ordinary torch."""
        function = getattr(nn.functional, self.activation)
        for index, layer in enumerate(self.layers):
            values = layer(self.renorms[index](values) if self.renorms else values)
            if index < self.activated:
                values = values if self.dropout is None else self.dropout(values)
                values = function(self.norms[index](values) if self.norms else values)
        return values

    def halves(self) -> tuple["MLP", "MLP"]:
        """Its hidden layers, and its output layer, as two networks that share its weights."""
        return self._piece(0, self.activated), self._piece(self.activated, len(self.layers))

    def _piece(self, start: int, stop: int) -> "MLP":
        """Some of its layers, as a network that shares their weights."""
        widths = [self.inputs, *(it.out_features for it in self.layers[: self.activated]), self.size]
        piece = MLP(widths[start], (), None, self.activation)  # type: ignore[arg-type]
        piece.layers.extend(self.layers[start:stop])
        piece.size, piece.activated = widths[stop], max(0, min(stop, self.activated) - start)  # type: ignore[assignment]
        piece.norms, piece.dropout = self.norms and self.norms[start:stop], self.dropout
        piece.renorms = self.renorms and self.renorms[start:stop]
        return piece


class RenormMLP(MLP):
    """An MLP with a `BatchRenorm` on its inputs and after each activation, as in CrossQ (Bhatt et al. 2024)."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: Activation = "relu",
        gain: float | None = None,
        layer_norm: bool = False,
        momentum: float = 0.01,
        warmup: int = 100_000,
    ) -> None:
        super().__init__(inputs, hidden, outputs, activation, gain, layer_norm)
        self.renorms = nn.ModuleList(BatchRenorm(size, momentum, warmup) for size in (inputs, *hidden))


_FORWARD = MLP.forward


def lazily(network: MLP, call: Callable[..., Tensor], *arguments: Any) -> Any:
    """`call(*arguments)`. If that is just the output of `network`, which has no hooks, then its Pass, with no node."""
    if not torch.is_grad_enabled() or type(network).forward is not _FORWARD:
        return call(*arguments)
    passes: list[Pass] = []
    token = _lazy.set((network, passes))
    try:
        output = call(*arguments)
    finally:
        _lazy.reset(token)
    if not passes:
        return output
    # Code that has been edited to work on the output needs its node after all.
    return passes[0] if output is passes[0].numbers and not output._version else call(*arguments)


class Pass(Step):
    """One forward pass, with all that the backward pass needs."""

    __slots__ = ("built", "inputs", "kept", "layers", "numbers", "version", "views")
    #: The output, if it was given no node.
    numbers: Tensor

    def __init__(self, views: Views, layers: tuple[Layer, ...], inputs: Tensor, kept: Any) -> None:
        self.views, self.layers, self.inputs, self.kept = views, layers, inputs, kept
        self.order, self.version, self.built = next(order), views.weights[-1]._version, None

    def build(self) -> Tensor:
        if self.built is None:
            # The node gets a Pass of its own, as this one would make a cycle through its output.
            step = copy.copy(self)
            del step.numbers
            with torch.inference_mode(False), torch.enable_grad():
                self.built = _apply_node(step, (self.numbers,), self.inputs, *self.views.weights)
        return self.built

    def pull_back(self, output: int, gradient: Any, sums: Sums) -> Sequence[Seed]:
        views, inputs = self.views, self.inputs
        if views.weights[-1]._version != self.version:
            raise RuntimeError(
                "A network's weights were changed between computing a loss and taking its gradient. "
                "Compute each loss after the optimiser step that comes before its own."
            )
        totals = tuple(map(sums.get, views.ids))
        back = views.kernels.backwards(self.layers, self.kept, gradient, totals, inputs.requires_grad)
        return () if back is None else ((inputs, back),)

    def release(self) -> None:
        if self.views.weights[-1]._version != self.version:
            self.kept = None


class MLPNode(torch.autograd.Function):
    """The whole network as one node."""

    @staticmethod
    def forward(node: Any, step: Pass, found: tuple[Tensor, ...], inputs: Tensor, *weights: Tensor) -> Tensor:
        node.step = step
        return found[0]

    @staticmethod
    def backward(node: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        step, needed = node.step, node.needs_input_grad[2:]
        sources = [step.inputs, *step.views.weights]
        if torch.is_grad_enabled():
            # A second derivative is to follow, so the first must be made of differentiable operations. They work on
            # aliases, so that weights which the inputs also came from get only this call's share.
            inputs, *weights = sources = [it.view_as(it) for it in sources]
            wanted = list(itertools.compress(sources, needed))
            found = iter(torch.autograd.grad(again(step.layers, inputs, weights), wanted, gradient, create_graph=True))
            return (None, None, *(next(found) if need else None for need in needed))
        totals = {id(it): torch.zeros_like(it) for it in itertools.compress(sources[1:], needed[1:])}
        back = step.pull_back(0, gradient, {key: total.numpy() for key, total in totals.items()})
        return (None, None, tensor(back[0][1]) if back and needed[0] else None, *map(totals.get, map(id, sources[1:])))


# `Function.apply` first prepares for functorch, which costs as much as a small layer.
_apply_node = super(torch.autograd.Function, MLPNode).apply
