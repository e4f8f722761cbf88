"""From keys to actions."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium as gym
import numpy as np

from runner import InputError

#: Not a key: the action while none is held. A map that has it plays in real time, and one without waits for each key.
IDLE = "idle"

#: By the name of the env's class, or of one that it derives from.
BUILT_IN: dict[str, dict[str, Any]] = {
    "MiniGridEnv": {"left": 0, "right": 1, "up": 2, "p": 3, "d": 4, "space": 5, "return": 6},
    "CartPoleEnv": {"left": 0, "right": 1},
    "MountainCarEnv": {"left": 0, IDLE: 1, "right": 2},
    "Continuous_MountainCarEnv": {"left": [-1.0], IDLE: [0.0], "right": [1.0]},
    "AcrobotEnv": {"left": 0, IDLE: 1, "right": 2},
    "PendulumEnv": {"left": [2.0], IDLE: [0.0], "right": [-2.0]},
    "LunarLander": {IDLE: 0, "left": 1, "up": 2, "right": 3},
}
_SPELLINGS = {" ": "space", "enter": "return", "esc": "escape"}


def key_name(key: str) -> str:
    """One name for a key, whether pygame or a browser named it: `ArrowLeft` is `left`."""
    name = key.lower().removeprefix("arrow")
    return _SPELLINGS.get(name, name)


@dataclass(frozen=True)
class KeyMap:
    """The env's own action for each key, or for keys held together, such as `up+left`."""

    bindings: Mapping[str, Any]
    #: By key, the env's own name for its action, where it has one.
    names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def for_env(cls, env: object, space: gym.Space[Any], given: Mapping[str, Any] | None = None) -> Self:
        """The keys that are given, or else the built-in ones, or else a digit for each of a few options."""
        bindings = cls._bindings(env, space, given)
        listed = getattr(env, "actions", None)
        known = {it.value: it.name for it in listed} if isinstance(listed, enum.EnumType) else {}  # type: ignore[var-annotated]
        return cls(bindings, {key: known[it] for key, it in bindings.items() if isinstance(it, int) and it in known})

    @staticmethod
    def _bindings(env: object, space: gym.Space[Any], given: Mapping[str, Any] | None) -> dict[str, Any]:
        if given:
            names = {"+".join(map(key_name, str(key).split("+"))): action for key, action in given.items()}
            for key, action in names.items():
                if as_action(action, space) is None:
                    raise InputError(f"keys.{key}={action} is not one of the env's actions, which are {space}.")
            return {key: as_action(action, space) for key, action in names.items()}
        known = next((BUILT_IN[it.__name__] for it in type(env).__mro__ if it.__name__ in BUILT_IN), {})
        fitting = {key: it for key, action in known.items() if (it := as_action(action, space)) is not None}
        if not fitting and isinstance(space, gym.spaces.Discrete) and space.n <= 10:
            fitting = {str(digit): int(space.start) + digit for digit in range(space.n)}
        if not fitting:
            raise InputError(
                f"This env has no built-in keys. Its actions are {space}.\n"
                "Give some, such as: keys.left=[-1,0] keys.right=[1,0] keys.idle=[0,0]"
            )
        return fitting

    @property
    def ending(self) -> list[str]:
        """The keys of the action `done`. Most MiniGrid tasks ignore it, and a person who presses it means the end."""
        return [key for key, name in self.names.items() if name == "done"]

    @property
    def real_time(self) -> bool:
        """Whether the game goes on while no key is held."""
        return IDLE in self.bindings

    @property
    def keys(self) -> set[str]:
        """Every key that means something, alone or in a chord."""
        return {key for chord in self.bindings for key in chord.split("+")} - {IDLE}

    def action(self, held: Iterable[str]) -> Any:
        """The action for these keys, the latest last, or None if the game should wait. The longest chord wins."""
        order = {key_name(key): position for position, key in enumerate(held)}
        chords = [key.split("+") for key in self.bindings if order.keys() >= set(key.split("+"))]
        best = max(chords, key=lambda keys: (len(keys), max(order[key] for key in keys)), default=[IDLE])
        return self.bindings.get("+".join(best))

    def __str__(self) -> str:
        shown = {key: it.tolist() if isinstance(it, np.ndarray) else it for key, it in self.bindings.items()}
        return ", ".join(f"{key}: {action}" for key, action in shown.items())


def as_action(value: Any, space: Any) -> Any:
    """`value`, which may be plain numbers and lists, as a member of `space`, or None if it is not one."""
    try:
        if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
            names: Any = list(space.keys()) if isinstance(space, gym.spaces.Dict) else range(len(space))
            parts = {name: as_action(value[name], space[name]) for name in names}
            if len(value) != len(parts) or any(part is None for part in parts.values()):
                return None
            return parts if isinstance(space, gym.spaces.Dict) else tuple(parts.values())
        given = np.array(value, np.float64).reshape(space.shape)
        if not np.isfinite(given).all() or (space.dtype.kind != "f" and (given % 1).any()):
            return None
        action = int(given) if isinstance(space, gym.spaces.Discrete) else given.astype(space.dtype)
        return action if space.contains(action) else None
    except (ValueError, TypeError, KeyError, IndexError, OverflowError):
        return None
