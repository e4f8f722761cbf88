"""Modules are in eval mode, except while an update passes through them to learn."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from runner.system.user_code import OWN_PACKAGES
from runner.toolkit.renorm import BatchRenorm

_WITHOUT_MODES = (
    *(nn.Linear, nn.Conv2d, nn.Flatten, nn.LayerNorm, nn.ReLU, nn.LeakyReLU, nn.Tanh),
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict),
)
_WITH_MODES = (nn.Dropout, BatchRenorm)
_AS_THEY_ARE = contextlib.nullcontext()
_in_training: contextvars.ContextVar[tuple["Modes", ...]] = contextvars.ContextVar("in_training", default=())


class Modes:
    """Puts the modules among `values` in eval mode, and switches them. One that was made in eval mode stays so.

    Switching costs as much as a small network's pass, so modules that are known to have no modes are left alone.
    """

    def __init__(self, values: Iterable[Any]) -> None:
        found = list(_modules(values))
        self.roots = [root for root in found if not all(map(_is_without_modes, root.modules()))]
        self._fixed = [module for root in self.roots for module in root.modules() if not module.training]
        #: Roots in which no class can have a `train` of its own. Setting their flags is all that it would do.
        plain = [root for root in self.roots if all(map(_is_known, root.modules()))]
        self._flags = [
            vars(module) for root in plain for module in root.modules() if type(module) not in _WITHOUT_MODES
        ]
        self._others = [root for root in self.roots if root not in plain]
        for root in found:
            root.eval()

    def set(self, training: bool) -> None:
        for attributes in self._flags:
            attributes["training"] = training
        for root in self._others:
            root.train(training)
        for module in self._fixed:
            module.training = False


def train_mode(*modes: Modes) -> contextlib.AbstractContextManager[None]:
    switched = tuple([each for each in modes if each.roots])
    return _switched(switched, True) if switched else _AS_THEY_ARE


def eval_mode() -> contextlib.AbstractContextManager[None]:
    """Inside an update, use the networks as they act: without dropout, and without moving BatchNorm's statistics."""
    return _switched(modes, False) if (modes := _in_training.get()) else _AS_THEY_ARE


@contextlib.contextmanager
def _switched(modes: tuple[Modes, ...], training: bool) -> Iterator[None]:
    token = _in_training.set(modes if training else ())
    try:
        for each in modes:
            each.set(training)
        yield
    finally:
        _in_training.reset(token)
        for each in modes:
            each.set(not training)


def _modules(values: Iterable[Any]) -> Iterator[nn.Module]:
    for value in values:
        if isinstance(value, nn.Module):
            yield value
        elif isinstance(value, list | tuple | dict):
            yield from _modules(value.values() if isinstance(value, dict) else value)


def _is_without_modes(module: nn.Module) -> bool:
    return _is_known(module) and not isinstance(module, _WITH_MODES)


def _is_known(module: nn.Module) -> bool:
    cls = type(module)
    return cls in _WITHOUT_MODES or cls in _WITH_MODES or cls.__module__.partition(".")[0] in OWN_PACKAGES
