"""Averaging over ranks the gradients that plain torch makes, for torch's optimisers and for steps written by hand."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from runner.toolkit.adam import is_owned
from runner.toolkit.ranks import Sharing, average_gradient


class TorchGradients:
    """Averages as each backward pass ends, as DistributedDataParallel does, so that clipping sees the joint gradient.

    Gradients that were set by hand are averaged before their optimiser's step.
    """

    def __init__(self, optimisers: Iterable[torch.optim.Optimizer], parameters: Iterable[Tensor]) -> None:
        #: The parameters of each optimiser, and last those of none.
        self._sets: list[list[Tensor]] = []
        #: The sets that the present backward pass has reached, and those averaged since their optimiser's last step.
        self._reached: set[int] = set()
        self._averaged: set[int] = set()
        for index, optimiser in enumerate(optimisers):
            self._sets.append([it for group in optimiser.param_groups for it in group["params"]])
            optimiser.register_step_pre_hook(functools.partial(self._before_step, index))
        taken = {id(it) for found in self._sets for it in found}
        self._sets.append([it for it in parameters if it.requires_grad and id(it) not in taken and not is_owned(it)])
        for index, found in enumerate(self._sets):
            for parameter in (it for it in found if it.requires_grad):
                parameter.register_post_accumulate_grad_hook(functools.partial(self._reach, index))

    def _reach(self, index: int, parameter: Tensor) -> None:
        if Sharing.group is not None:
            if not self._reached:
                torch.autograd.Variable._execution_engine.queue_callback(self._after_backward)
            self._reached.add(index)

    def _after_backward(self) -> None:
        reached, self._reached = self._reached, set()
        self._averaged |= reached
        _average([it for index in sorted(reached) for it in self._sets[index]])

    def _before_step(self, index: int, *_: Any) -> None:
        if Sharing.group is not None and index not in self._averaged:
            _average(self._sets[index])
        self._averaged.discard(index)


@torch.no_grad()
def _average(parameters: list[Tensor]) -> None:
    """A parameter that only some ranks have used gets a gradient on all, and one that none has used on none."""
    gradients = [torch.zeros_like(it) if it.grad is None else it.grad.to_dense() for it in parameters]
    used = torch.tensor([it.grad is not None for it in parameters], dtype=torch.float32, device=gradients[0].device)
    flat = torch.cat([*(it.reshape(-1) for it in gradients), used])
    average_gradient(flat)
    *means, used = flat.split([*(it.numel() for it in parameters), len(used)])
    lacking = any(it.grad is None for it in parameters)
    wanted = used.tolist() if lacking else [True] * len(parameters)
    for parameter, gradient, mean, is_wanted in zip(parameters, gradients, means, wanted, strict=True):
        if is_wanted:
            parameter.grad = gradient.copy_(mean.view(gradient.shape))
