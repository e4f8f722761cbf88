"""One Gymnasium env as a game with one player."""

import copy
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, provisional

from . import parameters
from .dm_env import FromDmEnv
from .probing import layers

PLAYER = provisional.DEFAULT
LIBRARIES = provisional.LIBRARIES
_STATELESS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.TransformObservation,
    gym.wrappers.TransformAction,
    gym.wrappers.TransformReward,
)

#: By the start of their names, other wrappers in which nothing outlives an episode.
_FORGETFUL = ("runner_plugins.", "minigrid.wrappers.RGBImg", "minigrid.wrappers.ImgObs", "minigrid.wrappers.FullyObs")


class GymGame(runner.Game):
    def __init__(self, env: gym.Env[Any, Any], own_code: bool = False) -> None:
        """`own_code` says that the user's code made it, and may have left a function of theirs in any layer."""
        self.env = env
        self.layers = layers(env)
        self.parameters: Mapping[str, Any] = {}
        inner = self.layers[-1]
        self.task = inner.task if isinstance(inner, FromDmEnv) and inner.foreign else inner
        self._reachable = self.layers if self.task is inner else [*self.layers, self.task]
        modules = {base.__module__ for layer in self._reachable for base in type(layer).__mro__}
        foreign = [sys.modules[name] for name in modules if name.partition(".")[0] not in LIBRARIES]
        self.uses_globals = own_code or bool(foreign)
        self.uses_torch = self.uses_globals and reaches_torch(foreign)
        self.remembers = self.uses_globals or not all(map(_forgets, self.layers[:-1]))
        task = [base.__module__ for base in type(self.task).__mro__]
        self.resets_simulator = all(name.partition(".")[0] in LIBRARIES for name in task)
        self._of_box2d = any(name.startswith("gymnasium.envs.box2d") for name in task)
        # sb3-contrib's convention for masks.
        self._masks = next((layer.action_masks for layer in self.layers if hasattr(layer, "action_masks")), None)
        if type(self) is GymGame and self._masks is None:
            self.step_alone = self._step_and_copy if self.uses_globals else env.step
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gym.Space):
                raise InputError(f"{type(env.unwrapped).__name__} must set self.{space} to a Gymnasium space.")
        # The task's may be replaced below, and nobody else should see the replacement.
        self._action_space = env.action_space
        if not self.remembers:
            _cheapen_checks(self.layers)

    def configure(self, parameters: Mapping[str, Any]) -> None:
        self.parameters = parameters

    def reset(self, seed: int) -> list[runner.Sighting]:
        if self._of_box2d:
            self._renew_world()
        result = parameters.reset(self._reachable, seed, self.parameters)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise InputError("The env's reset must return (observation, info), as Gymnasium's do.")
        self.over = False
        return [(PLAYER, result[0], 0.0, False, False, self._with_mask(result[1]))]

    def step(self, actions: Mapping[str, Any]) -> list[runner.Sighting]:
        observation, reward, terminated, truncated, info = _checked_step(self.env.step(actions[PLAYER]))
        self.over = terminated or truncated
        info = info if self._masks is None else self._with_mask(info)
        return [(PLAYER, observation, reward, terminated, truncated, info)]

    def spaces(self, player: str) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return self.env.observation_space, self._action_space

    def holders(self) -> dict[str, Any]:
        names = [type(layer).__name__ for layer in self.layers[:-1]]
        return {"env": self.task} | {f"{name}#{index}": self.layers[index] for index, name in enumerate(names)}

    def snapshot(self) -> Any:
        return {
            "own": [layer.state_dict() if saves(layer) else None for layer in self.layers],
            "elapsed": [getattr(layer, "_elapsed_steps", None) for layer in self.layers],
            "generator": self.env.unwrapped.np_random.bit_generator.state,
        }

    def restore(self, snapshot: Any) -> None:
        for layer, own in zip(filter(saves, self.layers), _given(snapshot["own"]), strict=False):
            layer.load_state_dict(own)
        timed = (layer for layer in self.layers if getattr(layer, "_elapsed_steps", None) is not None)
        for layer, elapsed in zip(timed, _given(snapshot["elapsed"]), strict=False):
            if isinstance(layer, gym.wrappers.TimeLimit):
                layer._elapsed_steps = elapsed
        if self.holds_own_state():
            self.env.unwrapped.np_random.bit_generator.state = snapshot["generator"]
            self.over = False

    def needs_replay(self) -> bool:
        return not all(saves(layer) or isinstance(layer, _STATELESS) for layer in self.layers)

    def holds_own_state(self) -> bool:
        return saves(self.layers[-1])

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _renew_world(self) -> None:
        """A used Box2D world orders contacts by its past, which no replay could repeat."""
        task = self.layers[-1]
        task._destroy()
        # A subclass may have put bodies of its own there to stay.
        if self.resets_simulator or not task.world.bodyCount:
            task.world = type(task.world)(gravity=tuple(task.world.gravity))

    def _step_and_copy(self, action: Any) -> tuple[Any, ...]:
        """A user's copies may all write into one array."""
        observation, *others = _checked_step(self.env.step(action))
        return observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation), *others

    def _with_mask(self, info: Any) -> Any:
        return info if self._masks is None else {**info, "action_mask": self._masks()}


class _Discrete(gym.spaces.Discrete):
    def contains(self, x: Any) -> bool:
        return (type(x) is type(self.n) and 0 <= int(x) - int(self.start) < int(self.n)) or super().contains(x)


def _cheapen_checks(stack: list[Any]) -> None:
    """For Gymnasium's own small tasks, which spend a third of a step on checking their action and that it was reset."""
    for layer in stack:
        if type(layer) is gym.wrappers.OrderEnforcing:
            layer.step = layer.env.step  # type: ignore[method-assign]
    if type(space := vars(stack[-1]).get("action_space")) is gym.spaces.Discrete:
        stack[-1].action_space = copy.copy(space)
        stack[-1].action_space.__class__ = _Discrete


def _checked_step(result: Any) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or len(result) != 5:
        raise InputError("The env's step must return (observation, reward, terminated, truncated, info).")
    return result


def _forgets(wrapper: Any) -> bool:
    name = f"{type(wrapper).__module__}.{type(wrapper).__name__}"
    return isinstance(wrapper, _STATELESS) or name.startswith(_FORGETFUL)


def _given(values: list[Any]) -> list[Any]:
    return [it for it in values if it is not None]


def saves(layer: Any) -> bool:
    return hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict")


def reaches_torch(modules: list[ModuleType]) -> bool:
    """Whether these modules use torch, or any of the user's own that are loaded."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or "site-packages"
        if "site-packages" not in file and name.partition(".")[0] not in (*LIBRARIES, *sys.stdlib_module_names):
            modules = [*modules, module]
    named = any(_is_torch(value) for module in modules for value in list(vars(module).values()))
    return named or any(provisional.imports_torch(getattr(module, "__file__", None)) for module in modules)


def _is_torch(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(name, str) and name.partition(".")[0] == "torch"
