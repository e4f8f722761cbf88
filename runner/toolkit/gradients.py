"""Gradients in closed form: autograd nodes that have one, and the backward pass through them."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit.arrays import array, is_fast, tensor
from runner.toolkit.lazy import built

#: A tensor or a Step, and a loss's gradient with respect to it. That of a scalar may be a plain number.
Seed = tuple[Any, Any]
#: A NumPy view of the `grad` of each parameter that is being trained, by the parameter's id.
Sums = Mapping[int, np.ndarray]
#: Numbers the nodes that have a `pull_back`, as they are made.
order = itertools.count()


def pass_back(seeds: Sequence[Seed], parameters: Iterable[Tensor] | None, sums: Sums | None) -> list[Any]:
    """Add the gradient to the `grad` of `parameters`, or of all leaves. Returns what it passed in closed form.

    With `sums`, nodes that have a `pull_back` are passed without autograd's engine, whose cost for each call is more
    than a small network's arithmetic. The newest goes first, so that each is passed once.
    """
    waiting: dict[tuple[int, int], tuple[Any, Any]] = {}
    rest, passed, reached = [], [], not seeds
    step: Any
    while True:
        for output, gradient in seeds:
            if isinstance(output, Step) and output.built is None:
                step, index = output, 0
            else:
                output = as_tensor(output)
                step = None if output._backward_hooks else getattr(output.grad_fn, "step", None)
                index = output.output_nr
            if sums and step and type(gradient) is np.ndarray:
                earlier = waiting.get(key := (step.order, index))
                waiting[key] = (step, gradient if earlier is None else earlier[1] + gradient)
            elif sums and id(output) in sums:
                np.add(sums[id(output)], gradient, sums[id(output)])
            elif (output := as_tensor(output)).requires_grad:
                rest.append((output, gradient))
            else:
                continue
            reached = True
        if not waiting:
            break
        step, gradient = waiting.pop(key := max(waiting))
        seeds = step.pull_back(key[1], gradient, sums)
        passed.append(step)
    if not reached:
        raise ValueError("The loss has no gradient. Was it computed under torch.no_grad, or from detached tensors?")
    if rest:
        outputs = tuple(output for output, _ in reversed(rest))
        gradients = tuple(tensor(it) if np.ndim(it) else torch.full_like(one, float(it)) for one, it in reversed(rest))
        # `torch.autograd.backward` ends here too, but when given gradients it imports sympy, for most of a second.
        torch.autograd.graph._engine_run_backward(
            outputs, gradients, False, False, tuple(parameters or ()), allow_unreachable=True, accumulate_grad=True
        )
    return passed


class Step:
    """One operation as `pass_back` sees it. Its node has it as `step`. Until it has one, it stands for its output."""

    __slots__ = ("order",)
    order: int
    #: That output, once it has been given a node.
    built: Tensor | None = None

    def build(self) -> Tensor:
        raise NotImplementedError

    def pull_back(self, output: int, gradient: np.ndarray, sums: Any) -> Sequence[Seed]:
        """The gradients of its inputs, given that of one output. Those of parameters may go straight into `sums`."""
        raise NotImplementedError

    def release(self) -> None:
        """Free what only the backward pass needs, if the weights have changed so that there can be no other."""


def as_tensor(source: Any) -> Tensor:
    return source.build() if isinstance(source, Step) else built(source)


#: Given the gradient of one output, gives that of each input, or None where it has none.
PullBack = Callable[[np.ndarray], Sequence[np.ndarray | None]]
#: A function of arrays, that gives each of its outputs with its PullBack.
ClosedForm = Callable[..., Sequence[tuple[np.ndarray, PullBack]]]


def twinned(plain: Callable[..., tuple[Tensor, ...]], closed: ClosedForm, *inputs: Tensor) -> tuple[Tensor, ...]:
    """`plain(*inputs)`, worked out by `closed` where that is faster."""
    if not is_fast(inputs[0]):
        return plain(*inputs)
    if torch.is_grad_enabled() and any(it.requires_grad for it in inputs):
        return apply_closed(plain, closed, *inputs)
    return tuple([tensor(output) for output, _ in closed(*map(array, inputs))])


class _ClosedStep(Step):
    __slots__ = ("inputs", "pull_backs")

    def __init__(self, inputs: Sequence[Tensor], pull_backs: Sequence[PullBack]) -> None:
        self.order, self.inputs, self.pull_backs = next(order), inputs, pull_backs

    def pull_back(self, output: int, gradient: np.ndarray, sums: Any) -> Sequence[Seed]:
        return [
            seed for seed in zip(self.inputs, self.pull_backs[output](gradient), strict=True) if seed[1] is not None
        ]


class ClosedNode(torch.autograd.Function):
    @staticmethod
    def forward(node: Any, plain: Any, closed: ClosedForm, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, pull_backs = zip(*closed(*map(array, inputs)), strict=True)
        node.plain, node.step = plain, _ClosedStep(inputs, pull_backs)
        return tuple(map(tensor, outputs))

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        further = torch.is_grad_enabled()
        with torch.enable_grad():
            # Copies, so that an input which comes from another input gets only its own share.
            inputs = [it.clone() for it in node.step.inputs]
            outputs = node.plain(*inputs)
        wanted = [it for it in inputs if it.requires_grad]
        found = iter(torch.autograd.grad(outputs, wanted, gradients, create_graph=further))
        return (None, None, *(next(found) if it.requires_grad else None for it in inputs))


# `Function.apply` first prepares for functorch, which costs as much as a small layer.
apply_closed = super(torch.autograd.Function, ClosedNode).apply
