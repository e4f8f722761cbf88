"""From the settings `updater.optimiser` and `updater.scheduler` to an optimiser."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from runner.core.constructors import Constructor, constructor_in
from runner.core.errors import InputError
from runner.parts.constructing import construct, parameters_by_name, resolve
from runner.parts.registry import Registry
from runner.toolkit.adam import Adam, parameters_of
from runner.toolkit.optimisers import Optimiser, TorchOptimiser

_OPTIMISER, _SCHEDULER = "updater.optimiser", "updater.scheduler"


def make_optimiser(
    settings: Any, registry: Registry, owners: Sequence[Any], max_norm: float | None, adam: dict[str, Any]
) -> Optimiser:
    """`adam` holds the arguments of the algorithm's own Adam, which serves unless another optimiser is named."""
    named, scheduling = constructor_in(settings, "optimiser"), constructor_in(settings, "scheduler")
    if not (parameters := parameters_of(*owners)):
        raise InputError("An optimiser has nothing to train. Give its network a parameter that requires a gradient.")
    if named is None and scheduling is None:
        return Adam(parameters, max_norm=max_norm, **adam)

    lr = max(settings.lr.levels) or 1.0
    if named is None:
        optimiser: torch.optim.Optimizer = torch.optim.Adam(parameters, lr=lr, **adam)
    else:
        optimiser = _named_optimiser(named, registry, parameters, lr)
        _spare_from_decay(optimiser, [it for it in owners if isinstance(it, Tensor)])
    scheduler = None
    if scheduling is not None:
        cls = resolve(scheduling, _SCHEDULER, registry)
        scheduler = construct(cls, torch.optim.lr_scheduler.LRScheduler, _SCHEDULER, scheduling, optimiser)
    return TorchOptimiser(optimiser, scheduler, lr, max_norm)


def _named_optimiser(
    named: Constructor, registry: Registry, parameters: list[Tensor], lr: float
) -> torch.optim.Optimizer:
    if "lr" in named.arguments:
        raise InputError(f"{_OPTIMISER}.lr is not a setting. Give the rate as updater.lr={named.arguments['lr']}")
    cls, with_rate = resolve(named, _OPTIMISER, registry), Constructor(named.target, named.arguments | {"lr": lr})
    optimiser = construct(cls, torch.optim.Optimizer, _OPTIMISER, with_rate, parameters)
    if any(it.default is it.empty for it in parameters_by_name(optimiser.step).values()):
        raise InputError(
            f"{_OPTIMISER}={named.target} must evaluate the loss again within a step, which updaters do not allow. "
            "Use one whose step() takes no closure, such as torch.optim.AdamW"
        )
    return optimiser


def _spare_from_decay(optimiser: torch.optim.Optimizer, loose: list[Tensor]) -> None:
    """A tensor that belongs to no network, such as SAC's temperature, is no weight."""
    first, ids = optimiser.param_groups[0], set(map(id, loose))
    spared = [it for it in first["params"] if id(it) in ids]
    if first.get("weight_decay") and 0 < len(spared) < len(first["params"]):
        first["params"] = [it for it in first["params"] if id(it) not in ids]
        optimiser.add_param_group({"params": spared, "weight_decay": 0.0})
