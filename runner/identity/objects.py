"""Fingerprints of live objects, for what no file describes: a notebook's class, a closure, a registered spec."""

import dis
import enum
import functools
import hashlib
import logging
import pickle
import sys
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from runner.system.digests import UNKNOWN, is_installed, text_digest

_PLAIN = (type(None), bool, int, float, complex, range, type(Ellipsis), PurePath, logging.Logger)
#: What Python puts into a class or an instance without its author's saying.
_BOOKKEEPING = (
    *("__doc__", "__dict__", "__weakref__", "__module__", "__firstlineno__", "__static_attributes__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__orig_bases__", "__parameters__", "_abc_impl", "__dataclass_fields__"),
)


class Fingerprint:
    """Code with a file counts by its name, since the file is an input of its own. Other code counts whole."""

    def __init__(self, value: object) -> None:
        #: The modules that it refers to, and the texts in it, some of which may name files.
        self.modules, self.texts = set[str](), set[str]()
        self._seen: dict[int, tuple[int, object]] = {}
        try:
            self.digest = text_digest(self._outline(value))
        except Exception:
            # Any object can refuse to be taken apart, in any way: a socket, a lock, a simulator's handle.
            self.digest = UNKNOWN

    @property
    def definitions(self) -> tuple[object, ...]:
        """The classes and named functions in it. Running their cell again makes new ones."""
        found = (it for _, it in self._seen.values() if isinstance(it, type | FunctionType))
        return tuple(it for it in found if "<" not in it.__qualname__)

    def _outline(self, value: Any) -> Any:
        if isinstance(value, str | PurePath):
            self.texts.add(str(value))
        if type(value) is str or isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, bytes | bytearray | pickle.PickleBuffer):
            return hashlib.sha256(bytes(value)).hexdigest()
        if type(value) is tuple:
            return [self._outline(it) for it in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._outline(it)) for it in sorted(value, key=repr))
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = (len(self._seen), value)
        return type(value).__name__, self._outline(self._pieces(value))

    def _pieces(self, value: Any) -> tuple[Any, ...]:
        if type(value) in (list, dict):
            return tuple(value.items() if isinstance(value, dict) else value)
        if isinstance(value, CodeType):
            steps = [(it.opname, it.argval) for it in dis.get_instructions(value) if it.opname != "NOP"]
            return (*steps, value.co_varnames, value.co_argcount)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            if self._has_file(value.__module__) and "<locals>" not in value.__qualname__:
                return value.__module__, value.__qualname__
            if issubclass(value, enum.Enum):
                return tuple((it.name, it.value) for it in value)
            return value.__bases__, *(it for it in vars(value).items() if it[0] not in _BOOKKEEPING)
        return self._object(value)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        # A wrapper takes the module of what it wraps, so its globals say where it was written.
        module, code = str(function.__globals__.get("__name__")), function.__code__
        given = (
            function.__defaults__,
            function.__kwdefaults__,
            *(it.cell_contents for it in function.__closure__ or ()),
        )
        if self._has_file(module):
            if is_installed(Path(sys.modules[module].__file__ or "").resolve()):
                return module, function.__qualname__, getattr(function, "__wrapped__", None)
            # Two lambdas of one file may have the same name.
            return module, function.__qualname__, (code, given) if "<" in function.__qualname__ else ()
        names = _names(code)
        self.modules |= names & sys.modules.keys()
        return code, given, *((it, function.__globals__[it]) for it in sorted(names & function.__globals__.keys()))

    def _object(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property):
            return (value.func,)
        if isinstance(value, staticmethod | classmethod | MethodType):
            return value.__func__, getattr(value, "__self__", None)
        if callable(value) and hasattr(value, "__wrapped__"):
            return (value.__wrapped__,)
        if hasattr(value, "__torch_function__") and hasattr(value, "numpy"):
            # A tensor reduces to its storage's address.
            return (value.numpy(force=True),)
        if type(value).__module__ == "dataclasses":
            return ()
        reduced = value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return (reduced,)
        return (*reduced[:3], *(tuple(it or ()) for it in reduced[3:5]))

    def _has_file(self, module: str) -> bool:
        """A script's values may come from its arguments, so `__main__` counts as having none."""
        self.modules.add(module)
        if module.partition(".")[0] in sys.builtin_module_names:
            return True
        return module != "__main__" and bool(getattr(sys.modules.get(module), "__file__", None))


def _names(code: CodeType) -> set[str]:
    """The globals and the modules that code may use."""
    used = ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME")
    own = {it.argval for it in dis.get_instructions(code) if it.opname in used}
    return own.union(*(_names(it) for it in code.co_consts if isinstance(it, CodeType)))
