"""One rank's copy of a behaviour, which must stay the same as every other rank's."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.errors import RunError
from runner.core.steps import Steps
from runner.parts.base import Context, Part
from runner.parts.replay_updater import ReplayUpdater
from runner.parts.updater import Updater
from runner.system.group import Group
from runner.toolkit.ranks import sharing
from runner.toolkit.torch_gradients import TorchGradients
from runner.training.behaviour import Behaviour

_NOT_ITS_OWN = ("context", "settings", "spaces")


class Replica(Behaviour):
    """A behaviour that learns, in a distributed run. Its parts observe and update together with the other ranks'."""

    transient = ("group", "_weights", "_buffers", "_has_own_rule")  # type: ignore[assignment]
    updater: Updater

    def __init__(self, context: Context, group: Group) -> None:
        super().__init__(context)
        self.group, updater = group, self.updater
        found = list(_holdings("updater", updater, set()))
        roots = [("agent", self.agent), *((path, it) for path, it in found if isinstance(it, nn.Module))]
        modules = _each_once(pair for path, root in roots for pair in root.named_modules(prefix=path))
        weights = [(path, it) for path, it in found if isinstance(it, Tensor) and it.requires_grad and it.is_leaf]
        weights += [pair for path, it in modules.items() for pair in it.named_parameters(path, recurse=False)]
        self._weights = _each_once(weights)
        #: By name, since a module may replace a buffer as well as change it.
        self._buffers = [
            (module._buffers, name)
            for module in modules.values()
            for name, _ in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set
        ]
        TorchGradients([it for _, it in found if isinstance(it, torch.optim.Optimizer)], self._weights.values())
        self._has_own_rule = type(updater).ready not in (Updater.ready, ReplayUpdater.ready)

    def take_own_streams(self) -> None:
        """Once it has been given the first rank's state."""
        for _, part in _holdings("updater", self.updater, set()):
            if isinstance(part, Part):
                part.rng.bit_generator.state = part.context.own_streams.generator("rng").bit_generator.state

    def observe(self, steps: Steps) -> None:
        with sharing(self.group, len(steps)):
            super().observe(steps)

    def ready(self) -> bool:
        """An updater with a rule of its own may count only its rank's steps or episodes. It waits for the others."""
        with sharing(self.group):
            own = super().ready()
        return all(self.group.gather("readiness", bool(own))) if self._has_own_rule else own

    def update(self) -> Mapping[str, float]:
        steps = self.updater.steps
        with sharing(self.group, len(steps) if isinstance(steps, Steps) else 1):
            return self._reconcile(super().update())

    def _reconcile(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Check that the weights are equal, and make the buffers so. Returns the mean of each metric."""
        buffers = [owner[name] for owner, name in self._buffers]
        own = (dict(metrics), _checksums(list(self._weights.values())), _checksums(buffers))
        each, of_weights, of_buffers = zip(*self.group.gather("end of an update", own), strict=True)
        if differing := _differing(of_weights):
            raise RunError(
                f"After an update, the ranks differ in {list(self._weights)[differing[0]]}.\n"
                "Only a gradient is shared between ranks. Where an updater changes weights in another way, or at "
                "times that each rank counts for itself, it must use runner.toolkit.all_mean or all_gather."
            )
        if differing := _differing(of_buffers):
            self._average([buffers[index] for index in differing])
        keys = dict.fromkeys(key for it in each for key in it)
        return {key: _mean([it[key] for it in each if key in it]) for key in keys}

    def _average(self, buffers: list[Tensor]) -> None:
        """Such as BatchNorm's statistics. A count or a flag is rank 0's."""
        own = [(it.double() if it.is_floating_point() else it).numpy(force=True) for it in buffers]
        for buffer, each in zip(buffers, zip(*self.group.gather("buffers", own), strict=True), strict=True):
            buffer.detach().copy_(torch.as_tensor(np.mean(each, 0) if buffer.is_floating_point() else each[0]))


def _mean(values: list[float]) -> float:
    """One that all ranks agree on, such as the rate, stays as it is."""
    return values[0] if len(set(values)) == 1 else sum(values) / len(values)


def _each_once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    first: dict[int, tuple[str, Any]] = {}
    for path, value in pairs:
        first.setdefault(id(value), (path, value))
    return dict(first.values())


def _holdings(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The parts, modules, tensors and torch optimisers that an object holds, at any depth."""
    if id(value) in seen or isinstance(value, type):
        return
    seen.add(id(value))
    inner: Any = ()
    if isinstance(value, Part):
        yield path, value
    if isinstance(value, nn.Module | Tensor | torch.optim.Optimizer):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        inner = value.items() if isinstance(value, dict) else enumerate(value)
    elif type(value).__module__.partition(".")[0] not in sys.stdlib_module_names:
        inner = [it for it in getattr(value, "__dict__", {}).items() if it[0] not in _NOT_ITS_OWN]
    for name, item in inner:
        yield from _holdings(f"{path}.{name}", item, seen)


def _checksums(tensors: list[Tensor]) -> np.ndarray:
    """A sum in double precision shows a change in the last bit of a single-precision number."""
    sums = [it.detach().sum(dtype=torch.float64) for it in tensors]
    device = next((it.device for it in sums if not it.is_cpu), "cpu")
    return torch.stack([it.to(device) for it in sums]).numpy(force=True).view(np.int64) if sums else np.zeros(0)


def _differing(checksums: Any) -> list[int]:
    return np.flatnonzero((np.array(checksums) != checksums[0]).any(0)).tolist()
