"""A loss that already knows its gradient with respect to the network outputs that it was computed from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit.arrays import tensor

#: A tensor, and the loss's gradient with respect to it. A scalar tensor may have a plain number as its gradient.
Seed = tuple[Tensor, Any]


class Loss:
    """Adds to other losses and to scalar tensors, and scales by numbers. `float(loss)` is its value."""

    __slots__ = ("seeds", "value")

    def __init__(self, value: Any = 0.0, seeds: Sequence[Seed] = ()) -> None:
        self.value = value
        self.seeds = list(seeds)

    @staticmethod
    def of(loss: "Loss | Tensor") -> "Loss":
        if isinstance(loss, Loss):
            return loss
        # On a GPU the value stays a tensor, as reading it would wait for the device.
        return Loss(loss.item() if loss.is_cpu else loss.detach(), [(loss, 1.0)])

    def __add__(self, other: "Loss | Tensor") -> "Loss":
        other = Loss.of(other)
        return Loss(self.value + other.value, self.seeds + other.seeds)

    def __mul__(self, factor: float) -> "Loss":
        if factor == 1:
            return self
        return Loss(self.value * factor, [(output, gradient * factor) for output, gradient in self.seeds])

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Loss":
        return self * -1.0

    def __sub__(self, other: "Loss | Tensor") -> "Loss":
        return self + -Loss.of(other)

    def __rsub__(self, other: Tensor) -> "Loss":
        return -self + other

    def __float__(self) -> float:
        return float(self.value)

    def backward(self, parameters: Sequence[Tensor], sums: Mapping[int, np.ndarray] | None = None) -> None:
        """Add its gradient to the `grad` of `parameters`.

        `sums` holds a NumPy view of each `grad`, by the parameter's id. With them, the output of an MLP is pulled back
        without autograd's engine, whose cost for each call is more than a small network's arithmetic.
        """
        pending: dict[int, Seed] = {}
        for output, gradient in self.seeds:
            _add_seed(pending, output, gradient)
        rest = []
        while pending:
            output, gradient = pending.pop(next(iter(pending)))
            node: Any = output.grad_fn
            if sums and hasattr(node, "mlp"):
                back = node.mlp.pull_back(node.kept, gradient, sums, node.inputs.requires_grad)
                _add_seed(pending, node.inputs, back)
            elif sums and id(output) in sums:
                np.add(sums[id(output)], gradient, sums[id(output)])
            else:
                rest.append((output, gradient))
        if rest:
            # Scalars, because handing the engine gradients makes it import sympy, which takes most of a second.
            scalars = [(output * (tensor(it) if isinstance(it, np.ndarray) else it)).sum() for output, it in rest]
            torch.autograd.backward(scalars, inputs=list(parameters))


def _add_seed(pending: dict[int, Seed], output: Tensor, gradient: Any) -> None:
    if output.requires_grad:
        earlier = pending.get(id(output))
        pending[id(output)] = (output, gradient if earlier is None else earlier[1] + gradient)
