"""A multi-layer perceptron that is one autograd node over NumPy on the CPU, and ordinary torch elsewhere."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runner.toolkit.arrays import array, is_fast, tensor
from runner.toolkit.kernels import LINEAR, RELU, TANH, Activation, activate, through

_WIDE = 128 * 128


class _Layer(NamedTuple):
    """NumPy views of one layer's parameters."""

    weight: np.ndarray
    transposed: np.ndarray
    bias: np.ndarray
    kind: int
    weight_id: int
    bias_id: int


class MLP(nn.Module):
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
        self.size = sizes[-1]
        self.activation = activation
        self.activated = len(hidden)
        layers = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
        for index, layer in enumerate(layers if gain is not None else ()):
            nn.init.orthogonal_(layer.weight, math.sqrt(2) if index < self.activated else gain)  # type: ignore[arg-type]
            nn.init.zeros_(layer.bias)
        self.layers = nn.ModuleList(layers)
        self._weights = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
        self._views: tuple[list[int], list[_Layer]] = ([], [])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_views": ([], [])}

    def forward(self, inputs: Tensor) -> Tensor:
        if not (is_fast(inputs) and inputs.ndim == 2 and self._weights):
            return self.plain(inputs)
        if torch.is_grad_enabled():
            return _apply_node(self, inputs, *self._weights)
        return self.run(inputs)[0]

    def plain(self, values: Tensor) -> Tensor:
        function = getattr(torch, self.activation)
        for index, layer in enumerate(self.layers):
            values = function(layer(values)) if index < self.activated else layer(values)
        return values

    def run(self, inputs: Tensor) -> tuple[Tensor, list[np.ndarray]]:
        """The output, and the input of each layer followed by the output again."""
        values = inputs.numpy(force=True)
        kept = [values]
        for layer in self._arrays():
            values = values.dot(layer.transposed)
            activate(values, layer.bias, layer.kind)
            kept.append(values)
        return tensor(values), kept

    def pull_back(
        self, kept: list[np.ndarray], gradient: np.ndarray, sums: Mapping[int, np.ndarray], to_input: bool
    ) -> np.ndarray:
        """Backpropagate the output's gradient. A parameter's is added to `sums[id(parameter)]`, if that exists."""
        if to_input and self.size == 1 and id(self._weights[0]) not in sums and not gradient.all():
            # The lower of two critics passes a gradient through only its own rows.
            rows, back = np.flatnonzero(gradient), np.zeros_like(kept[0])
            back[rows] = self.pull_back([values.take(rows, 0) for values in kept], gradient[rows], sums, to_input)
            return back
        gradient, layers = np.array(gradient, np.float32, order="C"), self._arrays()
        for index in range(len(layers) - 1, -1, -1):
            weight, _, bias, kind, weight_id, bias_id = layers[index]
            bias_total, weight_total = sums.get(bias_id), sums.get(weight_id)
            through(gradient, kept[index + 1], bias.copy() if bias_total is None else bias_total, kind)
            alive = _alive(kept[index + 1]) if kind == RELU and weight.size >= _WIDE else None
            if alive is not None:
                gradient, weight = gradient.take(alive, 1), weight.take(alive, 0)
            if weight_total is not None:
                weight_total[... if alive is None else alive] += gradient.T.dot(kept[index])
            if index or to_input:
                gradient = gradient.dot(weight)
        return gradient

    def _arrays(self) -> list[_Layer]:
        # An optimiser moves parameters into its flat buffer, which leaves older views behind.
        addresses = list(map(Tensor.data_ptr, self._weights))
        if addresses != self._views[0]:
            kinds = [TANH if self.activation == "tanh" else RELU] * self.activated + [LINEAR]
            layers = zip(self._weights[::2], self._weights[1::2], kinds, strict=False)
            views = [_Layer(array(w), array(w).T, array(b), kind, id(w), id(b)) for w, b, kind in layers]
            self._views = (addresses, views)
        return self._views[1]


def _alive(output: np.ndarray) -> np.ndarray | None:
    """The ReLUs that fired for any row, if enough did not. In a trained network that is often under half of them."""
    alive = np.ones(len(output), np.float32).dot(output).nonzero()[0]
    return alive if len(alive) <= 0.75 * output.shape[1] else None


class MLPNode(torch.autograd.Function):
    """The whole network as one node. `Loss.backward` calls `pull_back` directly where it can."""

    @staticmethod
    def forward(node: Any, mlp: MLP, inputs: Tensor, *weights: Tensor) -> Tensor:
        output, node.kept = mlp.run(inputs)
        node.mlp, node.inputs = mlp, inputs
        # The output may share its memory with the last array kept, and the caller is free to change it in place.
        node.kept[-1] = node.kept[-1].copy()
        return output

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
            back = node.mlp.pull_back(node.kept, gradient.contiguous().numpy(), sums, needed[0])
            if needed[0]:
                by_source[id(node.inputs)] = torch.tensor(back)
        return (None, *(by_source.get(id(source)) for source in sources))


# `Function.apply` first prepares for functorch, which costs as much as a small layer.
_apply_node = super(torch.autograd.Function, MLPNode).apply
