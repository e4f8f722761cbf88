"""Losses that keep their gradient in closed form while they are only added up and scaled, and means that give one."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import kernels
from runner.toolkit.arrays import array, is_fast
from runner.toolkit.gradients import Seed, apply_closed, as_tensor, pass_back, twinned
from runner.toolkit.lazy import PLACEHOLDER, Lazy, built

#: A scalar's value, its gradient with respect to some tensors, and the plain torch that makes it from those.
#: An ordinary tensor has no such function, and is its own value and its own seed.
Term = tuple[Any, Sequence[Seed], Callable[..., Tensor] | None]
_NUMBERS = frozenset({float, int, bool, np.float32, np.float64})
_make_subclass, _has_gradients = Tensor._make_subclass, torch.is_grad_enabled


class Loss(Lazy):
    """A scalar tensor. The outputs that it came from must not be changed in place before the optimiser's step."""

    #: It is `constant` plus each factor times its term. A function stands for a term that is yet to be worked out.
    constant = 0.0
    terms: tuple[tuple[float, Term | Callable[[], Term]], ...] = ()

    def __init__(self, value: float = 0.0) -> None:
        self.constant = value

    @staticmethod
    def of(loss: Any) -> "Loss":
        if type(loss) is Loss and loss.built is None:
            return loss
        return closed_loss(tensor_term(built(loss))) if isinstance(loss, Tensor) else Loss(float(loss))

    def build(self) -> Tensor:
        parts = [factor * _as_tensor(term() if callable(term) else term) for factor, term in self.terms]
        return sum(parts, self.constant) if parts else torch.tensor(float(self.constant))  # type: ignore[return-value]

    def closed(self, keep_zeros: bool = False) -> tuple[Any, list[Seed]]:
        """Its value and its gradients. The value of a term on a GPU stays there, as reading it would wait."""
        value, seeds = self.constant, []
        for factor, term in self.terms:
            if factor or keep_zeros:
                own, gradients, plain = term() if callable(term) else term
                value += factor * (own if plain else own.item() if own.is_cpu else own.detach())
                for source, slope in gradients:
                    seeds.append((source, slope if factor == 1 else _times(slope, factor)))
        return value, seeds

    def _plus(self, other: Any, sign: float) -> Tensor:
        if self.built is not None or not _has_gradients():
            return (operator.add if sign > 0 else operator.sub)(built(self), built(other))
        if type(other) is not Loss or other.built is not None:
            if type(other) not in _NUMBERS and not (isinstance(other, Tensor) and other.numel() == 1):
                return (operator.add if sign > 0 else operator.sub)(built(self), other)
            other = Loss.of(other)
        elif other is _zero[0]:
            return self
        total = _make_subclass(Loss, PLACEHOLDER)
        total.constant, total.terms = self.constant + sign * other.constant, self.terms
        for factor, term in other.terms:
            total.terms += ((sign * factor, term),)
        return total

    def __mul__(self, factor: Any) -> Tensor:
        if self.built is not None or not _has_gradients():
            return built(self) * factor
        if type(factor) not in _NUMBERS:
            if type(factor) is Tensor and factor.ndim == 0 and is_fast(factor) and not factor.requires_grad:
                factor = factor.item()
            elif not self.terms and isinstance(factor, Tensor) and factor.numel() == 1 and is_fast(factor):
                return Loss.of(factor) * self.constant
            else:
                return built(self) * factor
        product, factor = _make_subclass(Loss, PLACEHOLDER), float(factor)
        product.constant = factor * self.constant
        for own, term in self.terms:
            product.terms += ((factor * own, term),)
        return product

    def __add__(self, other: Any) -> Tensor:
        return self._plus(other, 1.0)

    def __sub__(self, other: Any) -> Tensor:
        return self._plus(other, -1.0)

    def __rsub__(self, other: Any) -> Tensor:
        return -self + other

    def __truediv__(self, divisor: Any) -> Tensor:
        return self * (1 / divisor) if type(divisor) in _NUMBERS and divisor else built(self) / divisor

    def __neg__(self) -> Tensor:
        return self * -1.0

    # `+=` makes a new loss, so that the term which a sum began with can still be reported.
    __radd__ = __iadd__ = __add__
    __rmul__ = __imul__ = __mul__
    __isub__, __itruediv__ = __sub__, __truediv__

    def __float__(self) -> float:
        return float(Loss.of(self).closed(keep_zeros=True)[0])

    def item(self) -> float:
        return self.__float__()

    def detach(self) -> Tensor:
        if self.built is None:
            self.terms = tuple([(factor, term() if callable(term) else term) for factor, term in self.terms])
            if all(term[2] for _, term in self.terms):  # type: ignore[index]
                return Loss(self.item())
        return built(self).detach()

    def backward(self, parameters: Iterable[Tensor] | None = None, *arguments: Any, **keywords: Any) -> None:  # type: ignore[override]
        """As a tensor's. In place of its `gradient`, it also takes the only parameters that are to get one."""
        if isinstance(parameters, Tensor) or arguments or keywords:
            built(self).backward(*(() if "gradient" in keywords else (parameters,)), *arguments, **keywords)
        else:
            pass_back(Loss.of(self).closed(keep_zeros=True)[1], parameters, None)


_zero = [Loss()]


def zero() -> Loss:
    """`Loss()`, which costs nothing to make or to add."""
    if _zero[0].built is not None:
        _zero[0] = Loss()
    return _zero[0]


def closed_loss(term: Term | Callable[[], Term]) -> Loss:
    loss = _make_subclass(Loss, PLACEHOLDER)
    loss.terms = ((1.0, term),)
    return loss


def tensor_term(scalar: Tensor) -> Term:
    return scalar, ((scalar, 1.0),), None


def _as_tensor(term: Term) -> Tensor:
    value, seeds, plain = term
    if plain is None:
        return value
    found = [(np.array(value, np.float32), lambda gradient: [gradient * slope for _, slope in seeds])]
    return apply_closed(lambda *inputs: (plain(*inputs),), lambda *_: found, *(as_tensor(it) for it, _ in seeds))[0]


def _times(gradient: Any, factor: float) -> Any:
    if type(gradient) is np.ndarray and gradient.dtype.char == "f":
        return kernels.fastest.scaled(gradient, factor)
    return gradient * factor


class LazyRows(Lazy):
    """A value for each row, of which often only the mean is wanted, and that often with a weight of zero."""

    def mean(self, *arguments: Any, **keywords: Any) -> Tensor:
        if arguments or keywords or self.built is not None or not _has_gradients():
            return built(self).mean(*arguments, **keywords)
        return closed_loss(self.mean_term)

    def mean_term(self) -> Term:
        with torch.enable_grad():
            return tensor_term(built(self).mean())


class Rows(Tensor):
    """An ordinary tensor, whose `mean` and `minimum` have closed forms."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(values: Tensor) -> Tensor:
        if type(values) is Tensor and values.grad_fn is not None and is_fast(values):
            values.__class__ = Rows
        return values

    def mean(self, *arguments: Any, **keywords: Any) -> Tensor:
        return super().mean(*arguments, **keywords) if arguments or keywords else mean(self)

    def minimum(self, other: Tensor) -> Tensor:
        return minimum(self, other)


def minimum(one: Tensor, other: Tensor) -> Tensor:
    if one.shape != other.shape or other.dtype is not one.dtype:
        return torch.minimum(one, other)
    return Rows.of(twinned(lambda *pair: (torch.minimum(*pair),), _closed_minimum, built(one), built(other))[0])


def _closed_minimum(one: np.ndarray, other: np.ndarray) -> list[tuple[np.ndarray, Any]]:
    return [(np.minimum(one, other), lambda gradient: (gradient * (one <= other), gradient * (one > other)))]


def mean(values: Tensor) -> Loss:
    """`values.mean()`."""
    if not (is_fast(values) and _has_gradients() and (size := values.numel())):
        return Loss.of(Tensor.mean(values))
    found = array(values)
    slope = np.full(found.shape, 1 / size, np.float32)
    return closed_loss((float(np.add.reduce(found, None)) / size, ((values, slope),), Tensor.mean))
