"""A multi-layer perceptron that is one autograd node over NumPy on the CPU, and ordinary torch elsewhere."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.toolkit.activations import Activation, activate, through
from runner.toolkit.arrays import is_fast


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
        self._views: tuple[list[int], list[np.ndarray]] = ([], [])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_views": ([], [])}

    def forward(self, inputs: Tensor) -> Tensor:
        if not (is_fast(inputs) and inputs.ndim == 2 and self._weights):
            return self.plain(inputs)
        if torch.is_grad_enabled():
            return MLPNode.apply(self, inputs, *self._weights)
        return self.run(inputs)[0]

    def plain(self, values: Tensor) -> Tensor:
        function = getattr(torch, self.activation)
        for index, layer in enumerate(self.layers):
            values = function(layer(values)) if index < self.activated else layer(values)
        return values

    def run(self, inputs: Tensor) -> tuple[Tensor, list[np.ndarray]]:
        """The output, and the input of each layer followed by the output again."""
        weights = self._arrays()
        # The output is in torch's own memory, which is always aligned.
        output = torch.empty(inputs.shape[0], self.size, device="cpu")
        values = inputs.numpy(force=True)
        kept, last = [values], len(weights) - 2
        for index in range(0, last + 1, 2):
            values = np.dot(values, weights[index].T, output.numpy() if index == last else None)
            values += weights[index + 1]
            if index < 2 * self.activated:
                activate(self.activation, values)
            kept.append(values)
        return output, kept

    def pull_back(
        self, kept: list[np.ndarray], gradient: np.ndarray, sums: Mapping[int, np.ndarray], to_input: bool
    ) -> np.ndarray:
        """Backpropagate the output's gradient. A parameter's is added to `sums[id(parameter)]`, if that exists."""
        if gradient.shape[1] == 1 and to_input and id(self._weights[0]) not in sums and not gradient.all():
            # The lower of two critics passes a gradient through only its own rows.
            rows, back = np.flatnonzero(gradient), np.zeros_like(kept[0])
            back[rows] = self.pull_back([values.take(rows, 0) for values in kept], gradient[rows], sums, to_input)
            return back
        weights, ones = self._arrays(), np.ones(len(gradient), np.float32)
        # The caller's gradient must not be overwritten.
        gradient = gradient.astype(np.float32, copy=self.activated == len(weights) // 2)
        for layer in reversed(range(len(weights) // 2)):
            if layer < self.activated:
                gradient = through(self.activation, kept[layer + 1], gradient)
            if (total := sums.get(id(self._weights[2 * layer]))) is not None:
                total += np.dot(gradient.T, kept[layer])
            if (total := sums.get(id(self._weights[2 * layer + 1]))) is not None:
                total += np.dot(ones, gradient)
            if layer or to_input:
                gradient = np.dot(gradient, weights[2 * layer])
        return gradient

    def _arrays(self) -> list[np.ndarray]:
        # An optimiser moves parameters into its flat buffer, which leaves older views behind.
        addresses = [weight.data_ptr() for weight in self._weights]
        if addresses != self._views[0]:
            self._views = (addresses, [weight.detach().numpy() for weight in self._weights])
        return self._views[1]


class MLPNode(torch.autograd.Function):
    """The whole network as one node. `Loss.backward` calls `pull_back` directly where it can."""

    @staticmethod
    def forward(node: Any, mlp: MLP, inputs: Tensor, *weights: Tensor) -> Tensor:
        output, node.kept = mlp.run(inputs)
        node.mlp, node.inputs = mlp, inputs
        if mlp.activated == len(weights) // 2:
            node.kept[-1] = node.kept[-1].copy()
        else:
            # A view of the output would tie the node to it in a cycle.
            node.kept.pop()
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
