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
        self._weights = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
        self._views = _Views([])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_views": _Views([])}

    def forward(self, inputs: Tensor) -> Tensor:
        if not (is_fast(inputs) and inputs.shape[1:] == (self.inputs,) and self._weights):
            return self.plain(inputs)
        if torch.is_grad_enabled():
            return _apply_node(self, inputs, *self._weights)
        return self.run(inputs, False)[0]

    def plain(self, values: Tensor) -> Tensor:
        function = getattr(torch, self.activation)
        for index, layer in enumerate(self.layers):
            values = function(layer(values)) if index < self.activated else layer(values)
        return values

    def run(self, inputs: Tensor, keep: bool) -> tuple[Tensor, Any]:
        """The output and, with `keep`, what `pull_back` needs. Gradients must be off."""
        # An optimiser moves parameters into its flat buffer, which leaves older views behind.
        if (addresses := list(map(Tensor.data_ptr, self._weights))) != self._views.addresses:
            self._views = self._take_views(addresses)
        _, layers, chosen, _ = self._views
        values = np.ascontiguousarray(inputs.numpy())
        outputs = aligned(len(values), self.size)
        kept = chosen.forwards(layers, values, outputs, keep)
        return torch.from_numpy(outputs), kept

    def pull_back(self, kept: Any, gradient: np.ndarray, sums: Sums, to_input: bool) -> np.ndarray | None:
        """Backpropagate the output's gradient. A parameter's is added to `sums[id(parameter)]`, if that exists."""
        _, layers, chosen, _ = self._views
        back = np.empty((len(gradient), self.inputs), np.float32) if to_input else None
        totals = tuple(map(sums.get, map(id, self._weights)))
        chosen.backwards(layers, kept, np.ascontiguousarray(gradient, np.float32), totals, back)
        return back

    def _take_views(self, addresses: list[int]) -> _Views:
        kinds = [TANH if self.activation == "tanh" else RELU] * self.activated + [LINEAR]
        buffers = [array(parameter).data for parameter in self._weights]
        layers = tuple(zip(buffers[::2], buffers[1::2], kinds, strict=False))
        small = len(layers) <= _MOST_COMPILED_LAYERS and max(map(Tensor.numel, self._weights)) <= _MOST_COMPILED_WEIGHTS
        with torch.enable_grad():
            edges = [it.view_as(it).grad_fn for it in self._weights]
        return _Views(addresses, layers, kernels.fastest if small else kernels, edges)


class MLPNode(torch.autograd.Function):
    """The whole network as one node. `Loss.backward` calls `pull_back` directly where it can."""

    @staticmethod
    def forward(node: Any, mlp: MLP, inputs: Tensor, *weights: Tensor) -> Tensor:
        output, node.kept = mlp.run(inputs, True)
        node.mlp, node.inputs, node.order = mlp, inputs, next(order)
        return output

    @staticmethod
    def pull_back(node: Any, output: Tensor, gradient: np.ndarray, sums: Sums) -> list[Seed]:
        return [(node.inputs, node.mlp.pull_back(node.kept, gradient, sums, node.inputs.requires_grad))]

    @staticmethod
    def backward(node: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sources, needed = [node.inputs, *node.mlp._weights], node.needs_input_grad[1:]
        wanted = [source for source, need in zip(sources, needed, strict=True) if need]
        if torch.is_grad_enabled():
            # A second derivative is to follow, so the first must be made of differentiable operations.
            found = torch.autograd.grad(node.mlp.plain(node.inputs), wanted, gradient, create_graph=True)
            by_source = dict(zip(map(id, wanted), found, strict=True))
        else:
            by_source = {id(weight): torch.zeros_like(weight) for weight in wanted if weight is not node.inputs}
            sums = {key: total.numpy() for key, total in by_source.items()}
            back = node.mlp.pull_back(node.kept, array(gradient), sums, needed[0])
            if needed[0]:
                by_source[id(node.inputs)] = tensor(back)
        return (None, *(by_source.get(id(source)) for source in sources))


# `Function.apply` first prepares for functorch, which costs as much as a small layer.
_apply_node = super(torch.autograd.Function, MLPNode).apply
