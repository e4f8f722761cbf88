"""A loss that already knows its gradient with respect to the network outputs that it was computed from."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast, tensor

#: A tensor or a Deferred, and the loss's gradient with respect to it. That of a scalar may be a plain number.
Seed = tuple[Any, Any]
#: A NumPy view of the `grad` of each parameter that is being trained, by the parameter's id.
Sums = Mapping[int, np.ndarray]
#: Numbers the nodes that have a `pull_back`, as they are made.
order = itertools.count()
_FLOAT = np.dtype(np.float32)


class Deferred:
    """A network's `output` with no autograd node yet. It has a node's `order`, and stands in for one in `pass_back`."""

    __slots__ = ("order", "output")
    order: int
    output: Tensor
    requires_grad = True

    def pull_back(self, gradient: np.ndarray, sums: Sums) -> list[Seed]:
        raise NotImplementedError

    def release(self) -> None:
        """Free what only the way back needs, if the weights have changed so that it can never be taken again."""
        raise NotImplementedError

    def settle(self) -> Tensor:
        """`output`, with its node."""
        raise NotImplementedError


def settled(values: "Tensor | Deferred") -> Tensor:
    return values.settle() if isinstance(values, Deferred) else values


class Loss:
    """Adds to other losses, to numbers and to scalar tensors, and scales by numbers or by detached scalars.

    `value` is a number on the CPU and a tensor on a GPU. `float(loss)` reads it. The outputs that it came from must not
    be changed in place before the optimiser's step.
    """

    __slots__ = ("seeds", "value")

    def __init__(self, value: Any = 0.0, seeds: Sequence[Seed] = ()) -> None:
        self.value = value
        self.seeds = list(seeds)

    @staticmethod
    def of(loss: "Loss | Tensor | float") -> "Loss":
        if isinstance(loss, Loss):
            return loss
        if not isinstance(loss, Tensor):
            return Loss(float(loss))
        # On a GPU the value stays a tensor, as reading it would wait for the device.
        return Loss(loss.item() if loss.is_cpu else loss.detach(), [(loss, 1.0)])

    def __add__(self, other: "Loss | Tensor | float") -> "Loss":
        other = Loss.of(other)
        return Loss(self.value + other.value, self.seeds + other.seeds)

    def __mul__(self, factor: Any) -> "Loss":
        if not isinstance(factor, Tensor) and factor == 1:
            return self
        return Loss(self.value * factor, [(output, _times(gradient, factor)) for output, gradient in self.seeds])

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Loss":
        return self * (1 / divisor)

    def __neg__(self) -> "Loss":
        return self * -1.0

    def __sub__(self, other: "Loss | Tensor | float") -> "Loss":
        return self + -Loss.of(other)

    def __rsub__(self, other: Tensor) -> "Loss":
        return -self + other

    def __float__(self) -> float:
        return float(self.value)

    def item(self) -> float:
        return float(self.value)

    def backward(self, parameters: Iterable[Tensor] | None = None) -> None:
        """Add its gradient to the `grad` of `parameters`, or of all that it depends on, as a tensor's does."""
        self.pass_back(parameters, None)

    def pass_back(self, parameters: Iterable[Tensor] | None, sums: Sums | None) -> list[Deferred]:
        """As `backward`. Returns the Deferred that it passed.

        With `sums`, nodes that have a `pull_back` are passed without autograd's engine, whose cost for each call is
        more than a small network's arithmetic. The newest goes first, so that each is passed once.
        """
        if self.seeds and not (self.seeds[0][0].requires_grad or any(it.requires_grad for it, _ in self.seeds)):
            raise ValueError("The loss has no gradient. Was it computed under torch.no_grad, or from detached tensors?")
        waiting: dict[tuple[int, int], Seed] = {}
        seeds, rest, passed = self.seeds, [], []
        key: tuple[int, int] | None
        while True:
            for output, gradient in seeds:
                if isinstance(output, Deferred) and output.output.requires_grad:
                    # Whoever settled it may have given it a hook.
                    output = output.output
                if isinstance(output, Deferred):
                    key = (output.order, 0)
                else:
                    place = None if output._backward_hooks else getattr(output.grad_fn, "order", None)
                    key = None if place is None else (place, output.output_nr)
                if sums and key and isinstance(gradient, np.ndarray):
                    earlier = waiting.get(key)
                    waiting[key] = (output, gradient if earlier is None else earlier[1] + gradient)
                elif sums and id(output) in sums:
                    np.add(sums[id(output)], gradient, sums[id(output)])
                elif output.requires_grad:
                    rest.append((settled(output), gradient))
            if not waiting:
                break
            output, gradient = waiting.pop(max(waiting))
            if isinstance(output, Deferred):
                seeds = output.pull_back(gradient, sums)  # type: ignore[arg-type]
                passed.append(output)
            else:
                seeds = output.grad_fn._forward_cls.pull_back(output.grad_fn, output, gradient, sums)
        if rest:
            # Scalars, because handing the engine gradients makes it import sympy, which takes most of a second.
            scalars = [(output * (tensor(it) if isinstance(it, np.ndarray) else it)).sum() for output, it in rest]
            torch.autograd.backward(scalars, inputs=None if parameters is None else list(parameters))
        return passed


def _times(gradient: Any, factor: Any) -> Any:
    if type(factor) is not float or type(gradient) is not np.ndarray or gradient.dtype is not _FLOAT:
        return gradient * factor
    return kernels.fastest.scaled(gradient, factor)


#: Given the gradient of one output, gives that of each input, or None where it has none.
PullBack = Callable[[np.ndarray], Sequence[np.ndarray | None]]
#: A function of arrays, that gives each of its outputs with its PullBack.
ClosedForm = Callable[..., Sequence[tuple[np.ndarray, PullBack]]]


def twinned(plain: Callable[..., tuple[Tensor, ...]], closed: ClosedForm, *inputs: Tensor) -> tuple[Tensor, ...]:
    """`plain(*inputs)`, worked out by `closed` where that is faster."""
    if not is_fast(inputs[0]):
        return plain(*inputs)
    if torch.is_grad_enabled() and any(it.requires_grad for it in inputs):
        return _apply_closed(plain, closed, *inputs)
    return tuple(tensor(output) for output, _ in closed(*map(array, inputs)))


class ClosedNode(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, plain: Any, closed: ClosedForm, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, node.pull_backs = zip(*closed(*map(array, inputs)), strict=True)
        node.plain, node.inputs, node.order = plain, inputs, next(order)
        return tuple(map(tensor, outputs))

    @staticmethod
    def pull_back(node: Any, output: Tensor, gradient: np.ndarray, sums: Sums) -> list[Seed]:
        found = zip(node.inputs, node.pull_backs[output.output_nr](gradient), strict=True)
        return [seed for seed in found if seed[1] is not None]

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        further = torch.is_grad_enabled()
        with torch.enable_grad():
            # Copies, so that an input which comes from another input gets only its own share.
            inputs = [it.clone() for it in node.inputs]
            outputs = node.plain(*inputs)
        wanted = [it for it in inputs if it.requires_grad]
        found = iter(torch.autograd.grad(outputs, wanted, gradients, create_graph=further))
        return (None, None, *(next(found) if it.requires_grad else None for it in inputs))


# `Function.apply` first prepares for functorch, which costs as much as a small layer.
_apply_closed = super(torch.autograd.Function, ClosedNode).apply
