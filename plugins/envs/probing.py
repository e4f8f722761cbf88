"""What a wrapper does, found by running a copy of it over a scripted env. The real env is never called."""

import copy
import dis
import functools
import inspect
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from runner import provisional

_STATISTICS = re.compile(r"mean|rms|running|variance|(?<![a-z])((var|mu)(?![a-z])|std|norm|m2|scaler)", re.IGNORECASE)
_OF_NORMALISERS = re.compile(r"rms|normali[sz]|variance|(?<![a-z])std", re.IGNORECASE)
#: Names that show that a method has side effects, such as a log.
_SIDE_EFFECTS = (
    *("open", "print", "write", "writerow", "add_scalar", "savetxt"),
    *("to_csv", "dump", "info", "wandb", "__class__"),
)
_LENGTH = 8
_CONSTANTS = (int, float, str, type(None), np.generic, np.ufunc, type(np.clip), type, types.ModuleType)


class Script(NamedTuple):
    """An episode whose values swing by `spread` about `level`: as shares of each Box's range if `within` it."""

    level: float
    spread: float
    within: bool = False
    reward: float = 1.0


class Outcome(NamedTuple):
    """The last step of a probe: the arrays of the observation that went in and came out, and the reward."""

    given: list[np.ndarray]
    seen: list[np.ndarray]
    reward: np.ndarray


def layers(env: Any) -> list[Any]:
    """The wrappers of an env or a vector env, outermost first, and then the env itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def is_users(thing: Any) -> bool:
    """Whether an object's class, or a function, is from outside the libraries that Runner knows."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] not in provisional.LIBRARIES


def overrides(layer: Any, *methods: str) -> bool:
    """Whether the user's code defines any of these methods of a wrapper."""
    return any(is_users(getattr(type(layer), name)) for name in methods if hasattr(type(layer), name))


def mentions_statistics(layer: Any) -> bool:
    """Whether it, its attributes, theirs, or the variables of its functions are named as running statistics are."""
    return any(map(_STATISTICS.search, (type(layer).__name__, *_names(layer, depth=2))))


def keeps_state(layer: Any, *methods: str) -> bool:
    """Whether one of these methods of the user's sets an attribute or changes a value in place."""
    functions = [getattr(type(layer), name) for name in methods if overrides(layer, name)]
    codes = [it for function in functions if inspect.isfunction(function) for it in dis.get_instructions(function)]
    return any(it.opname == "STORE_ATTR" or it.argval in ("append", "update", "push", "out") for it in codes)


def is_pure(function: Any) -> bool:
    """Whether a function sees only its arguments and constants, so that a call leaves no trace."""
    if isinstance(function, functools.partial):
        return all(map(is_pure, (function.func, *function.args, *function.keywords.values())))
    if not (inspect.isfunction(function) and is_users(function)):
        return isinstance(function, _CONSTANTS) or (inspect.isroutine(function) and not inspect.ismethod(function))
    outside = inspect.getclosurevars(function)
    values = (*outside.nonlocals.values(), *outside.globals.values(), *(function.__defaults__ or ()))
    writes = any(it.opname in ("STORE_GLOBAL", "STORE_DEREF") for it in dis.get_instructions(function))
    return not writes and all(it is function or is_pure(it) for it in values)


def play(layer: Any, *episodes: Script) -> Outcome | None:
    """Run a new copy of the wrapper through these episodes. None if it needs more than a scripted env has."""
    if _has_effects(layer) and not any(map(_OF_NORMALISERS.search, (type(layer).__name__, *_names(layer, depth=1)))):
        return None
    try:
        with provisional.OwnGlobals(0, with_torch=True), np.errstate(all="ignore"):
            scripted, clone = _Scripted(layer.env), object.__new__(type(layer))
            known = {id(layer): clone} | {id(inner): scripted for inner in layers(layer.env)}
            vars(clone).update(copy.deepcopy(vars(layer), known))
            action = _any_of(layer.action_space)
            for scripted.script in episodes:
                clone.reset(seed=0)
                for _ in range(_LENGTH):
                    observation, reward, *_ = clone.step(action)
            return Outcome(_arrays(scripted.observation()), _arrays(observation), np.array(reward, float))
    except Exception:
        return None


def _has_effects(layer: Any) -> bool:
    """Whether the user's methods write, print, or change a global or their class, as a logging wrapper's do."""
    classes = [cls for cls in type(layer).__mro__ if is_users(cls)]
    methods = [it for cls in classes for name, it in vars(cls).items() if inspect.isfunction(it) and name != "__init__"]
    signs = {*_SIDE_EFFECTS, *(cls.__name__ for cls in classes)}
    codes = [it for method in methods for it in dis.get_instructions(method)]
    return any(
        it.opname == "STORE_GLOBAL"
        or (it.opname != "LOAD_CONST" and "FAST" not in it.opname and str(it.argval) in signs)
        for it in codes
    )


class _Scripted:
    def __init__(self, env: Any) -> None:
        for name in ("num_envs", "metadata", "spec", "render_mode"):
            setattr(self, name, getattr(env, name, None))
        for name in ("observation_space", "action_space", "single_observation_space", "single_action_space"):
            setattr(self, name, copy.deepcopy(getattr(env, name, None)))
        self.unwrapped, self.script, self._time = self, Script(0, 0), 0
        self._rows = getattr(env, "num_envs", ()) if isinstance(env, gym.vector.VectorEnv) else ()
        self._space = vars(self)["observation_space"]

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._time, self.np_random = 0, np.random.default_rng(0)
        return self.observation(), {}

    def step(self, action: Any) -> tuple[Any, ...]:
        self._time += 1
        reward, ended = np.full(self._rows, self.script.reward)[()], np.zeros(self._rows, bool)[()]
        return self.observation(), reward, ended, ended, {}

    def observation(self, space: Any = None) -> Any:
        space = self._space if space is None else space
        if isinstance(space, gym.spaces.Dict):
            return {key: self.observation(inner) for key, inner in space.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(map(self.observation, space))
        if not isinstance(space, gym.spaces.Box):
            return _any_of(space)
        value = self.script.level + self.script.spread * (-1) ** self._time
        if not self.script.within:
            return np.full(space.shape, value, np.float32)
        low = np.where(space.low > -1e9, space.low, np.minimum(space.high, 100.0) - 100.0).astype(float)
        return np.asarray(low + value * np.where(space.high < 1e9, space.high - low, 100)).astype(space.dtype)


def _any_of(space: gym.Space[Any]) -> Any:
    """The same each time, and drawn without moving the space's own generator."""
    space = copy.deepcopy(space)
    space.seed(0)
    return space.sample()


def _arrays(observation: Any) -> list[np.ndarray]:
    if isinstance(observation, dict):
        observation = tuple(observation[key] for key in sorted(observation, key=str))
    if isinstance(observation, tuple):
        return [array for part in observation for array in _arrays(part)]
    return [] if isinstance(observation, str) else [np.array(observation, float)]


def _names(value: Any, depth: int) -> Iterator[str]:
    value = getattr(value, "__self__", value) if isinstance(value, types.MethodType) else value
    if isinstance(value, types.FunctionType):
        yield from (*value.__code__.co_names, *value.__code__.co_freevars) if is_users(value) else ()
        return
    attributes = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    for name, inner in attributes.items():
        yield str(name)
        if depth and not isinstance(inner, gym.Env | gym.vector.VectorEnv | gym.Space | type | types.ModuleType):
            yield from _names(inner, depth - 1)


def same(one: Sequence[np.ndarray], other: Sequence[np.ndarray]) -> bool:
    return len(one) == len(other) and all(
        a.shape == b.shape and np.allclose(a, b, equal_nan=True) for a, b in zip(one, other, strict=True)
    )
