"""Adam (Kingma and Ba 2015) over one flat buffer, so that a step costs the same few calls for any network."""

import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from runner.core.errors import RunError
from runner.toolkit import kernels
from runner.toolkit.gradients import pass_back
from runner.toolkit.ranks import average_gradient
from runner.toolkit.scalars import Loss

_ALIGNMENT = 16
_owned: "weakref.WeakValueDictionary[int, Tensor]" = weakref.WeakValueDictionary()


def parameters_of(*owners: Any) -> list[Tensor]:
    """The trainable parameters of modules, parts, single tensors and lists of those, each once."""
    found: list[Tensor] = []
    for owner in owners:
        if isinstance(owner, Tensor):
            found.append(owner)
        else:
            found += parameters_of(*owner) if isinstance(owner, list | tuple | Iterator) else owner.parameters()
    return list({id(parameter): parameter for parameter in found if parameter.requires_grad}.values())


def is_owned(parameter: Tensor) -> bool:
    """Whether an `Adam` trains it."""
    return id(parameter) in _owned


def flatten(parameters: list[Tensor]) -> Tensor:
    """Move `parameters` into one buffer, of which each becomes a view."""
    size = sum(_padded(parameter) for parameter in parameters)
    flat = torch.zeros(size, device=parameters[0].device)
    for parameter, view in zip(parameters, views(flat, parameters), strict=True):
        parameter.data = view.copy_(parameter.data)
    return flat


def views(flat: Tensor, parameters: list[Tensor]) -> list[Tensor]:
    """A view of `flat` shaped like each parameter."""
    pieces = flat.split([_padded(parameter) for parameter in parameters])
    return [piece.as_strided(it.shape, it.stride()) for piece, it in zip(pieces, parameters, strict=True)]


def _padded(parameter: Tensor) -> int:
    return -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT


class Adam:
    """Trains the parameters of `owners`: modules, parts, tensors or lists of them. None can belong to two Adams."""

    def __init__(
        self,
        *owners: Any,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        max_norm: float | None = None,
    ) -> None:
        self.parameters = parameters_of(*owners)
        if any(map(is_owned, self.parameters)):
            raise ValueError("A parameter was given to two optimisers. Give a shared module to one of them only.")
        _owned.update({id(parameter): parameter for parameter in self.parameters})
        self.betas, self.eps, self.max_norm = betas, eps, max_norm
        self.flat = flatten(self.parameters)
        self.gradient, self.first, self.second = (torch.zeros_like(self.flat) for _ in range(3))
        #: The number of steps taken.
        self.steps = 0
        self._count = self.flat.new_zeros(())
        self._gradients = views(self.gradient, self.parameters)
        self._watched = (dict(enumerate(self.parameters)),)
        self._fingerprint = kernels.fastest.fingerprint(self._watched)
        self._array = self.gradient.numpy() if self.flat.is_cpu else None
        self._arrays = [it.numpy() for it in (self.flat, self.gradient, self.first, self.second) if it.is_cpu]
        pairs = zip(self.parameters, self._gradients, strict=True)
        self._sums = {id(parameter): view.numpy() for parameter, view in pairs} if self.flat.is_cpu else None

    def minimise(self, loss: Tensor, lr: float) -> None:
        """Take one step down the gradient of `loss`, whose norm is first cut to `max_norm`."""
        (value, seeds), trained, sums, frozen = Loss.of(loss).closed(), self.parameters, self._sums, []
        if callable(lr):
            raise TypeError("lr is a schedule, and must be a number. Call it: self.settings.lr(self.progress)")
        if kernels.fastest.fingerprint(self._watched) != self._fingerprint:
            # Something has given a parameter new memory, as `parameter.data = ...` does.
            for parameter, view in zip(trained, views(self.flat, trained), strict=True):
                parameter.data = view.copy_(parameter.data)
        for parameter, view in zip(self.parameters, self._gradients, strict=True):
            if parameter.grad is not view:
                parameter.grad = view
            if not parameter.requires_grad:
                frozen.append((parameter, parameter.clone()))
                trained, sums = [it for it in trained if it is not parameter], None
            elif parameter._backward_hooks:
                sums = None
        if self._array is None:
            self.gradient.zero_()
        else:
            kernels.fastest.clear(self._array)
        passed = pass_back(seeds, trained, sums)
        average_gradient(self.gradient)
        self._clip(value)
        self.steps += 1
        # The moments of a dead unit decay into denormal numbers, which some CPUs handle a hundred times slower.
        torch.set_flush_denormal(True)
        self.step(lr)
        torch.set_flush_denormal(False)
        for parameter, before in frozen:
            parameter.copy_(before)
        # So that a loss which was computed from the old weights is refused, as it is after torch's optimisers.
        torch.autograd.graph.increment_version(trained)
        # The next pass then gets the same memory, which is still in the cache.
        for done in passed:
            done.release()

    def step(self, lr: float) -> None:
        """Change `flat`, given `gradient`."""
        if self._arrays:
            spread = math.sqrt(1 - self.betas[1] ** self.steps)
            rate = lr * spread / (1 - self.betas[0] ** self.steps)
            kernels.fastest.adam(*self._arrays, rate, *self.betas, self.eps * spread)
            return
        # torch.optim.Adam ends in this kernel too, but first imports the compiler, which takes over a second.
        torch._fused_adam_(
            *([self.flat], [self.gradient], [self.first], [self.second], [], [self._count.fill_(self.steps)]),
            lr=lr,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=0.0,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )

    def _clip(self, loss: Any) -> None:
        if self._array is None:
            # Nothing is read back from a GPU. A NaN shows in the update's metrics, and in the weights.
            if self.max_norm:
                self.gradient.mul_((self.max_norm / (self.gradient.norm() + 1e-6)).clamp_(max=1))
            return
        norm = math.sqrt(self._array.dot(self._array))
        if not math.isfinite(norm + loss):
            raise RunError(
                f"The loss ({float(loss):g}) or its gradient (norm {norm:g}) is not finite.\n"
                "Lower updater.lr, or scale the env's rewards and observations."
            )
        if self.max_norm and norm > self.max_norm:
            kernels.fastest.scale(self._array, self.max_norm / (norm + 1e-6))

    def state_dict(self) -> dict[str, Any]:
        return {"first": self.first, "second": self.second, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Parameters that have since been added at the end begin with no moments.
        self.first[: len(state["first"])].copy_(state["first"])
        self.second[: len(state["second"])].copy_(state["second"])
        self.steps = state["steps"]
