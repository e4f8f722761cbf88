"""What each kind of object holds, as named slots that can be read and written without running the env's code."""

import array
import collections
import contextlib
import dis
import enum
import functools
import hashlib
import io
import os
import pickle
import random
import sys
import types
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.arrays import device_name, is_tensor
from runner.core.game import LIBRARIES, Game
from runner.system.user_code import is_installed

#: The slot of a sequence's items, an array's values or a generator's state.
CONTENT = "[:]"
_SEQUENCES = (list, set, collections.deque, bytearray, array.array)
_MAPPINGS = (collections.OrderedDict, dict)
_PLAIN = (object, types.SimpleNamespace, collections.defaultdict, *_MAPPINGS, *_SEQUENCES)
_OF_PYTHON = ("__main__", "builtins", "collections", "types", "argparse", "array", "abc", "typing", "queue")
#: Objects that show or record what an env does, or guard it, and do not decide it. By the start of their class's name.
_HARMLESS = (
    *("logging.", "_thread.", "threading.Condition", "threading.Event", "tempfile.", "weakref.", "_abc.", "typing."),
    *("csv.", "_csv.writer", "functools._lru_cache_wrapper", "tqdm.", "rich.", "matplotlib.", "numba.", "torch.utils."),
    *("pygame.surface.", "pygame.Surface", "pygame.time.", "pygame.font.", "pygame.freetype.", "pygame._freetype."),
    *("filelock.", "Clock.", "builtins.Clock"),
    *("gymnasium.envs.registration.", "gymnasium.envs.mujoco.mujoco_rendering."),
    *("Box2D.Box2D.b2FixtureDef", "Box2D.Box2D.b2PolygonShape", "Box2D.Box2D.b2EdgeShape"),
    # A seeded reset loads the game again.
    "ale_py._ale_py.",
)
_FRAMEWORKS = ("torch", "pettingzoo", "gym", *sys.stdlib_module_names - {"__main__"})
#: Their objects keep caches and pointers in their attributes.
_NOT_ENTERED = ("pandas", "scipy", "Box2D")
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Kind(enum.Enum):
    #: Its slots hold all its state.
    OPEN = enum.auto()
    #: A library's class or function, or a constant.
    FIXED = enum.auto()
    HARMLESS = enum.auto()
    #: Its state is out of reach, as a simulator's or a connection's is.
    OPAQUE = enum.auto()


class Variables:
    """The variables of a module that one function names."""

    def __init__(self, namespace: dict[str, Any], names: frozenset[str]) -> None:
        self.namespace, self.names = namespace, names


class Reader:
    """Follows the code of the user's files, and of the packages that the classes of these `holders` are from."""

    def __init__(self, holders: Collection[Any], any_size: bool = False) -> None:
        self.any_size = any_size
        #: The ids of the copies' own envs and wrappers.
        self.copies = {id(it) for it in holders}
        bases = {base for cls in set(map(type, holders)) for base in cls.__mro__}
        self.packages = {_module(base).partition(".")[0] for base in bases} - {*LIBRARIES, *_FRAMEWORKS}
        #: The libraries that the code which was followed imports inside its functions.
        self.imports: set[str] = set()
        self._variables: dict[tuple[int, Any], Variables] = {}

    def follows(self, module: Any) -> bool:
        package = str(module).partition(".")[0]
        return package in self.packages or (package not in LIBRARIES and _is_users(str(module)))

    def kind(self, thing: Any) -> Kind:
        cls: Any = type(thing)
        if issubclass(cls, type) or cls is types.FunctionType:
            followed = self.follows(_module(thing)) and not issubclass(cls, enum.EnumType)
            return Kind.OPEN if followed else Kind.FIXED
        if id(thing) in _of_the_process():
            return Kind.HARMLESS
        if issubclass(cls, np.ndarray):
            # A mapped file is data that is read, or a log.
            return Kind.HARMLESS if cls is np.memmap else Kind.OPEN if cls is np.ndarray else Kind.OPAQUE
        if issubclass(cls, io.IOBase):
            return Kind.HARMLESS if thing.closed or not thing.readable() else Kind.OPAQUE
        if is_tensor(thing):
            return Kind.OPEN if thing.layout is sys.modules["torch"].strided else Kind.OPAQUE
        return _kind_of(cls)

    def read(self, thing: Any) -> dict[str, Any]:
        cls = type(thing)
        if cls is Variables:
            return {f".{name}": thing.namespace[name] for name in sorted(thing.names & thing.namespace.keys())}
        if cls is types.FunctionType:
            return self._of_function(thing)
        if issubclass(cls, type):
            own = {f".{name}": it for name, it in vars(thing).items() if _is_class_state(name, it)}
            return own | {"(bases)": thing.__bases__}
        if cls is functools.partial:
            return {"(call)": (thing.func, thing.args, thing.keywords)}
        if cls is np.ndarray:
            return {CONTENT: tuple(thing.flat) if thing.dtype.hasobject else Values(thing)}
        if is_tensor(thing):
            values = thing.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
            return {CONTENT: Values(values.numpy()), "(shape)": tuple(thing.shape)}
        if (generator := _generator_state(thing)) is not None:
            return {CONTENT: Values(generator)}
        slots = {f".{name}": it for name, it in _attributes(thing)}
        if cls is gym.wrappers.vector.RecordEpisodeStatistics:
            # Readings of the clock, which decide nothing.
            del slots[".episode_start_times"], slots[".time_queue"]
        if self.follows(_module(cls)):
            slots["(class)"] = cls
        if issubclass(cls, dict):
            for index, (key, value) in enumerate(next(it for it in _MAPPINGS if issubclass(cls, it)).items(thing)):
                slots[f"[{key!r}]" if type(key) in (str, int) else f"[#{index}]"] = (key, value)
            if issubclass(cls, collections.defaultdict):
                slots[".default_factory"] = thing.default_factory
        elif base := next((it for it in _SEQUENCES if issubclass(cls, it)), None):
            items: Any = base.__iter__(thing)
            slots[CONTENT] = in_order(items) if base is set else tuple(items)
        return slots

    def _of_function(self, function: Any) -> dict[str, Any]:
        slots = {f".{name}": it for name, it in vars(function).items() if name[:2] != "__"}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                slots[f"<{name}>"] = cell.cell_contents
        if self.follows(function.__globals__.get("__name__")):
            slots["(defaults)"] = (function.__defaults__, tuple((function.__kwdefaults__ or {}).values()))
            slots["(globals)"] = tuple(self._named_by(function))
        return slots

    def _named_by(self, function: Any) -> Iterator[Any]:
        """The variables that it names, in its own module and in the user's others."""
        code = function.__code__
        own, names, imported = _names(code)
        queue, seen = [(function.__globals__, own)], set()
        self.imports |= {name.partition(".")[0] for name in imported if not self.follows(name)}
        self.imports |= {"io"} if "open" in own else set()
        queue += [(vars(sys.modules[name]), names) for name in imported if name in sys.modules and self.follows(name)]
        for namespace, wanted in queue:
            if (key := (id(namespace), wanted)) not in seen:
                seen.add(key)
                yield self._variables.setdefault(key, Variables(namespace, wanted))
                found = (namespace.get(name) for name in sorted(wanted))
                queue += [
                    (vars(it), names) for it in found if type(it) is types.ModuleType and self.follows(it.__name__)
                ]


class Values:
    """An array's values or a generator's state, as against the object that holds them."""

    def __init__(self, data: Any) -> None:
        self.data = data


def write(thing: Any, slots: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    """Give `thing`, which has the slots `present`, these instead. One whose name is in round brackets never changes."""
    cls = type(thing)
    for name in (*slots, *(it for it in present if it not in slots)):
        if name in slots and name in present and slots[name] is present[name]:
            continue
        if name[0] == "<":
            thing.__closure__[thing.__code__.co_freevars.index(name[1:-1])].cell_contents = slots.get(name)
        elif name[0] == ".":
            _set_attribute(thing, name[1:], *([slots[name]] if name in slots else []))
    if issubclass(cls, dict):
        mapping: Any = next(it for it in _MAPPINGS if issubclass(cls, it))
        mapping.clear(thing)
        for key, value in (item for name, item in slots.items() if name[0] == "["):
            mapping.__setitem__(thing, key, value)
    elif CONTENT in slots and slots[CONTENT] is not present.get(CONTENT):
        _set_content(thing, slots[CONTENT])


def recipe(thing: Any) -> list[Any] | None:
    """What `blank` needs to make an object like this one, or None if it cannot."""
    cls = type(thing)
    if cls is np.ndarray:
        # One with a base may show a simulator's memory.
        alone = thing.base is None and not thing.dtype.names
        return ["array", list(thing.shape), thing.dtype.str, bool(np.isfortran(thing))] if alone else None
    if is_tensor(thing):
        alone = cls is sys.modules["torch"].Tensor and not thing.requires_grad and thing._base is None
        return ["tensor", list(thing.shape), str(thing.dtype).partition(".")[2], device_name(thing)] if alone else None
    if cls is np.random.Generator:
        return ["generator", type(thing.bit_generator).__name__]
    if issubclass(cls, type) or cls in (types.FunctionType, functools.partial, Variables):
        return None
    argument = thing.typecode if cls is array.array else thing.maxlen if issubclass(cls, collections.deque) else None
    return ["object", _module(cls), cls.__qualname__, argument] if "<" not in cls.__qualname__ else None


def blank(kind: str, *facts: Any) -> Any:
    if kind == "array":
        return np.zeros(facts[0], facts[1], "F" if facts[2] else "C")
    if kind == "tensor":
        torch = sys.modules["torch"]
        return torch.zeros(facts[0], dtype=getattr(torch, facts[1]), device=facts[2])
    if kind == "generator":
        bits = next(it for it in np.random.BitGenerator.__subclasses__() if it.__name__ == facts[0])
        return np.random.Generator(bits(0))
    cls = loaded_class(*facts[:2])
    if _kind_of(cls) is not Kind.OPEN:
        raise TypeError(f"{cls} is not a class of plain objects")
    if cls in _generator_classes():
        return cls("cpu") if _module(cls).startswith("torch") else cls(0)
    if cls is array.array:
        return cls(facts[2])
    thing = _native_base(cls).__new__(cls)
    if facts[2] is not None:
        collections.deque.__init__(thing, (), facts[2])
    return thing


def loaded_class(module: str, name: str) -> Any:
    """Nothing is imported because a checkpoint names it."""
    found = functools.reduce(lambda outer, inner: vars(outer)[inner], name.split("."), sys.modules[module])
    if not isinstance(found, type):
        raise TypeError(f"{module}.{name} is not a class")
    return found


def fingerprint(thing: Any) -> str | None:
    """A digest of an opaque object's state, or None if it does not tell its state."""
    cls = type(thing)
    try:
        if issubclass(cls, io.IOBase):
            told: Any = thing.tell()
        elif cls.__name__ == "MjData":
            # Its pickle includes timers and scratch space.
            names = ("qpos", "qvel", "act", "ctrl", "qacc_warmstart", "qfrc_applied", "xfrc_applied", "mocap_pos")
            told = [getattr(thing, name).tobytes() for name in names]
        elif _module(cls).partition(".")[0] in ("multiprocessing", "ray", "Box2D"):
            # These pickle as an address, if at all.
            return None
        else:
            told = thing
        with warnings.catch_warnings(action="ignore"):
            pickler = pickle.Pickler(file := io.BytesIO())
            # Otherwise the bytes depend on which equal values are one object.
            pickler.fast = True
            pickler.dump(told)
        return hashlib.sha256(file.getbuffer()).hexdigest()
    except Exception:
        return None


def in_order(items: Any) -> tuple[Any, ...]:
    """The order of a set of text differs between processes."""
    return tuple(sorted(items, key=repr))


@functools.lru_cache(4096)
def _kind_of(cls: Any) -> Kind:
    name = f"{_module(cls)}.{cls.__qualname__}"
    package = name.partition(".")[0]
    if cls in (Variables, functools.partial, *_generator_classes()) or issubclass(cls, np.random.BitGenerator):
        return Kind.OPEN
    if name.startswith(_HARMLESS) or (package == "runner" and not issubclass(cls, Game)):
        return Kind.HARMLESS
    constants = (types.ModuleType, types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc, types.EllipsisType)
    if issubclass(cls, constants) or cls is object or name in _CONSTANTS or name.endswith("_function_or_method"):
        return Kind.FIXED
    if package in _NOT_ENTERED or (package in sys.stdlib_module_names and package not in _OF_PYTHON):
        return Kind.OPAQUE
    return Kind.OPEN if _native_base(cls) in _PLAIN else Kind.OPAQUE


_CONSTANTS = ("re.Pattern", "torch.device", "torch.dtype", "numpy._ArrayFunctionDispatcher", "_struct.Struct")


def _module(cls: Any) -> str:
    """Some classes that are written in C have none."""
    return str(getattr(cls, "__module__", ""))


def _native_base(cls: Any) -> Any:
    """The first of its classes that is not written in Python, and so may hold state outside any attribute."""

    def in_python(base: Any) -> bool:
        native_new = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        return base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not native_new

    return next(base for base in cls.__mro__ if _module(base) != "typing" and not in_python(base))


def _of_the_process() -> tuple[int, ...]:
    """The global generators have a state for each copy already."""
    default = getattr(sys.modules.get("torch"), "default_generator", None)
    return id(np.random.mtrand._rand), id(random._inst), id(default), id(os.environ), id(sys.stdin), id(sys.modules)


def _generator_classes() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    return (np.random.Generator, np.random.RandomState, random.Random, *([torch.Generator] if torch else []))


def _generator_state(thing: Any) -> Any:
    cls = type(thing)
    if cls is np.random.Generator or issubclass(cls, np.random.BitGenerator):
        return getattr(thing, "bit_generator", thing).state
    if cls is np.random.RandomState:
        return thing.get_state(legacy=False)
    if cls is random.Random:
        return thing.getstate()
    return thing.get_state().numpy() if cls in _generator_classes() else None


def _set_content(thing: Any, content: Any) -> None:
    cls, data = type(thing), content.data if isinstance(content, Values) else content
    if cls is np.ndarray and thing.dtype.hasobject:
        for index, item in zip(np.ndindex(thing.shape), data, strict=True):
            thing[index] = item
    elif cls is np.ndarray:
        np.copyto(thing, np.ascontiguousarray(data).reshape(-1).view(thing.dtype).reshape(thing.shape))
    elif is_tensor(thing):
        values = sys.modules["torch"].tensor(data, device="cpu").view(thing.dtype)
        thing.data.copy_(values.reshape(thing.shape))
    elif cls is np.random.Generator or issubclass(cls, np.random.BitGenerator):
        getattr(thing, "bit_generator", thing).state = data
    elif cls is np.random.RandomState:
        thing.set_state(data)
    elif cls is random.Random:
        thing.setstate((data[0], tuple(data[1]), data[2]))
    elif cls in _generator_classes():
        thing.set_state(sys.modules["torch"].tensor(data, device="cpu"))
    elif cls is array.array:
        thing[:] = array.array(thing.typecode, data)
    else:
        base: Any = next(it for it in _SEQUENCES if issubclass(cls, it))
        base.clear(thing)
        (base.update if base is set else base.extend)(thing, data)


def _set_attribute(thing: Any, name: str, *value: Any) -> None:
    """Without a value, delete it."""
    if issubclass(type(thing), type):
        (type.__setattr__ if value else type.__delattr__)(thing, name, *value)
    elif isinstance(member := getattr(type(thing), name, None), types.MemberDescriptorType):
        member.__set__(thing, *value) if value else member.__delete__(thing)
    else:
        namespace = thing.namespace if type(thing) is Variables else vars(thing)
        namespace.update({name: value[0]}) if value else namespace.pop(name)


def _attributes(thing: Any) -> Iterator[tuple[str, Any]]:
    with contextlib.suppress(AttributeError):
        yield from object.__getattribute__(thing, "__dict__").items()
    cls: Any = type(thing)
    for name, member in _members(cls):
        with contextlib.suppress(AttributeError):
            yield name, member.__get__(thing)


@functools.lru_cache(4096)
def _members(cls: Any) -> list[tuple[str, Any]]:
    declared = (pair for base in cls.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    return [(name, it) for name, it in declared if isinstance(it, types.MemberDescriptorType)]


def _is_class_state(name: str, value: Any) -> bool:
    descriptors = (types.MemberDescriptorType, types.GetSetDescriptorType)
    special = name[:2] == name[-2:] == "__" and type(value) is not types.FunctionType
    return not (special or isinstance(value, descriptors) or type(value).__name__ == "_tuplegetter")


@functools.lru_cache(4096)
def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], tuple[str, ...]]:
    """The globals that it names, all its names, and the modules that it imports."""
    steps = list(dis.get_instructions(code))
    own = {it.argval for it in steps if it.opname.endswith("_GLOBAL")} - {"__file__", "__name__", "__builtins__"}
    names, imported = set(code.co_names), [it.argval for it in steps if it.opname == "IMPORT_NAME"]
    for inner in (_names(it) for it in code.co_consts if isinstance(it, types.CodeType)):
        own, names, imported = own | inner[0], names | inner[1], [*imported, *inner[2]]
    return frozenset(own), frozenset(it for it in names if it[:2] != "__"), tuple(imported)


@functools.lru_cache(4096)
def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return module == "__main__" or (isinstance(file, str) and file.endswith(".py") and not is_installed(Path(file)))
