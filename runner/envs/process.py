"""Settings of the whole process, such as its working folder, which an env may change for itself only."""

import _signal
import contextlib
import functools
import operator
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from runner.core.errors import RunError
from runner.system.failures import cause_of
from runner.system.user_code import import_object

T = TypeVar("T")


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    #: Whether the env gets its own value back each time. The others do not decide what it computes.
    kept: bool = True


def _of_sys(name: str) -> _Setting:
    def write(stream: Any) -> None:
        # A stream that is collected closes the buffer that it may share with the real one.
        _STREAMS[id(getattr(sys, name))] = getattr(sys, name)
        setattr(sys, name, stream)

    return _Setting(functools.partial(getattr, sys, name), write)


def _of_signal(number: int) -> _Setting:
    # `signal.getsignal` then tries to make an enum of the handler, which takes as long as all else here.
    read = functools.partial(_signal.getsignal, int(number))
    return _Setting(read, lambda it: signal.signal(number, it or signal.SIG_DFL), kept=False)


def _of_torch(read: str, write: str, default: Callable[[Any], Any], kept: bool = True) -> _Setting:
    """The env may be the first to import torch. Until then the value is None, which stands for torch's default."""

    def get() -> Any:
        return getattr(torch, read)() if (torch := sys.modules.get("torch")) else None

    def put(value: Any) -> None:
        torch = sys.modules["torch"]
        getattr(torch, write)(default(torch) if value is None else value)

    return _Setting(get, put, kept)


def _default_device() -> Any:
    """`torch.get_default_device` takes as long as all else here, and is the CPU unless a mode is in force."""
    torch = sys.modules.get("torch")
    return torch.get_default_device() if torch and torch._C._len_torch_function_stack() else None


def _folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _keep_only_errors(allowed: list[Any]) -> None:
    warnings.filters[:] = [it for it in warnings.filters if it[0] != "error" or it in allowed]  # type: ignore[index]


_STREAMS: dict[int, Any] = {}
_SETTINGS = (
    _Setting(_folder, lambda it: os.chdir(it) if it and os.path.isdir(it) else None),
    _Setting(np.geterr, lambda it: np.seterr(**it)),
    _Setting(lambda: [it for it in warnings.filters if it[0] == "error"], _keep_only_errors, kept=False),
    _of_sys("stdout"),
    _of_sys("stderr"),
    _of_signal(signal.SIGINT),
    _of_signal(signal.SIGTERM),
    _of_torch("get_default_dtype", "set_default_dtype", lambda torch: torch.float32),
    _of_torch("is_grad_enabled", "set_grad_enabled", lambda torch: True),
    _of_torch("get_num_threads", "set_num_threads", lambda torch: torch.get_num_threads(), kept=False),
    _Setting(_default_device, lambda it: sys.modules["torch"].set_default_device(it)),
)
_READERS = tuple(setting.read for setting in _SETTINGS)


class ProcessSettings:
    """One env's own settings of the process, in force inside a `with` block. A `sys.exit` there is a RunError."""

    def __init__(self) -> None:
        #: What the env has changed, by index in `_SETTINGS`.
        self._own: dict[int, Any] = {}
        self._outside: list[list[Any]] = []

    def __bool__(self) -> bool:
        return bool(self._own)

    def apply(self) -> None:
        """Put them in force for the rest of the enclosing block."""
        for index, value in self._own.items():
            _SETTINGS[index].write(value)

    def make(self, make: Callable[[], T]) -> T:
        """Make one more copy of the env. Each finds the process as the first did."""
        self._own = {}
        token = _MAKING.set((_folder(), set()))
        try:
            return self._call(make)
        finally:
            _MAKING.reset(token)

    def guard(self, owner: object, methods: Iterable[str]) -> None:
        """From now on, these methods of `owner` run inside the block."""
        for name in methods:
            setattr(owner, name, functools.partial(self._call, getattr(owner, name)))

    def _call(self, method: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        with self:
            return method(*arguments, **keywords)

    def __enter__(self) -> None:
        self._outside.append([*map(operator.call, _READERS)])
        if self._own and len(self._outside) == 1:
            self.apply()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        outside, inside = self._outside.pop(), [*map(operator.call, _READERS)]
        if not self._outside and (self._own or inside != outside):
            for index, (setting, theirs, own) in enumerate(zip(_SETTINGS, outside, inside, strict=True)):
                if own != theirs:
                    setting.write(theirs)
                if setting.kept and (own != theirs or index in self._own):
                    self._own[index] = own
        if isinstance(error, SystemExit):
            raise RunError(cause_of(error)) from error


#: While an env is made: the run's working folder, and the modules whose settings are already in force.
_MAKING: ContextVar[tuple[str | None, set[ProcessSettings]] | None] = ContextVar("making", default=None)
#: What importing each module changed, by the id of its globals, which are kept so that the id is not reused.
_OF_IMPORT: dict[int, tuple[Any, ProcessSettings]] = {}


def import_env_code(target: str) -> Any:
    """`import_object` for an env. What the import does to the process holds in each copy, and nowhere else."""
    making, changed = _MAKING.get(), ProcessSettings()
    with contextlib.chdir(making[0]) if making and making[0] else contextlib.nullcontext():
        with changed:
            found = import_object(target)
        module = import_object(f"{target.rpartition(':')[0]}:__dict__")
    if changed:
        _OF_IMPORT[id(module)] = module, changed
    if making and id(module) in _OF_IMPORT and (own := _OF_IMPORT[id(module)][1]) not in making[1]:
        making[1].add(own)
        own.apply()
    return found
