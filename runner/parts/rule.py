"""A rule as an agent: the user's function, or class, from the env's own observation to the env's own action."""

import dataclasses
import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from runner.core.errors import InputError
from runner.core.observations import at
from runner.core.settings import setting
from runner.parts.agent import Agent, Choice
from runner.parts.base import Context
from runner.parts.config import Config

#: Arguments that Runner gives to a rule which asks for them by name.
_SPACES, _MASK = ("observation_space", "action_space"), "mask"
#: An agent does not hear that an episode is over. So many instances are kept beyond those of the latest batch.
_SPARE_INSTANCES = 256
#: Instances are numbered in a float32.
_MOST_NUMBERS = 2**24


class Rule(Agent):
    """It learns nothing. A class gets an instance for each episode, whose number is that episode's memory."""

    learns = False
    takes_tensors = False
    #: The user's function or class, and its name as `file.py:name`.
    code: ClassVar[Any]
    target: ClassVar[str]

    @classmethod
    def user_code(cls, settings: Any) -> Sequence[str]:
        return [cls.target]

    @classmethod
    def check(cls, settings: Any, config: Config) -> None:
        if isinstance(cls.code, type) and (config.part("agent").behaviour or config.behaviours):
            raise InputError(
                f"{cls.target} is a class, whose state no checkpoint could hold while other behaviours train.\n"
                "Give a function, or subclass runner.Agent."
            )

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        code, spaces = type(self).code, (self.spaces.observation.space, self.spaces.action.space)
        asked = inspect.signature(code).parameters
        given = vars(settings) | {name: it for name, it in zip(_SPACES, spaces, strict=True) if name in asked}
        self._call = functools.partial(code, **given)
        self.noise_size = int(isinstance(code, type))
        self._takes_mask = _MASK in inspect.signature(_acting(code) if self.noise_size else code).parameters
        self._instances: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        self._made = 0

    def act(self, observation: np.ndarray, memory: Any = None, mask: Any = None, rng: Any = None) -> Choice:
        actions = []
        for row, encoded in enumerate(observation):
            rule = self._instance(memory[row]) if self.noise_size else self._call
            more = {_MASK: None if mask is None else mask[row].copy()} if self._takes_mask else {}
            actions.append(self._encode_action(rule(self.spaces.observation.decode(encoded), **more)))
        while len(self._instances) > len(actions) + _SPARE_INSTANCES:
            self._instances.popitem(last=False)
        return np.array(actions), {}

    def greedy(self, features: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        raise InputError(f"{self.target} is a rule in Python, with no network to export or to run. Call it directly.")

    def _instance(self, memory: np.ndarray) -> Callable[..., Any]:
        if (number := int(memory[-1])) not in self._instances:
            memory[-1] = number = self._made = self._made % _MOST_NUMBERS + 1
            instance = self._call()
            if hasattr(instance, "reset"):
                instance.reset()
            self._instances[number] = _acting(instance)
        self._instances.move_to_end(number)
        return self._instances[number]

    def _encode_action(self, action: Any) -> np.ndarray:
        """Real values stay float64, so that the env gets the rule's own. They are clipped to their bounds."""
        codec = self.spaces.action
        try:
            leaves = [np.ravel(np.asarray(at(action, path), np.float64)) for path in codec.columns]
            values = np.concatenate(leaves)
        except (ValueError, TypeError, KeyError, IndexError):
            raise self._no_action(action) from None
        if list(map(len, leaves)) != [it.stop - it.start for it in codec.columns.values()]:
            raise self._no_action(action)
        choices, reals = values[: len(codec.choices)] - codec.starts, values[len(codec.choices) :]
        if not np.isfinite(values).all() or ((choices % 1 != 0) | (choices < 0) | (choices >= codec.choices)).any():
            raise self._no_action(action)
        values = np.concatenate([choices, (reals - codec.centre) / np.where(codec.radius > 0, codec.radius, 1)])
        return values.astype(np.float64 if codec.continuous else np.int64).reshape(codec.shape)

    def _no_action(self, action: Any) -> InputError:
        return InputError(f"{self.target} returned {action!r}, which is no action of {self.spaces.action.space}.")


def as_agent(code: Any, target: str) -> Any:
    """The agent class for a rule. Anything else, such as an Agent or a bare network, comes back as it is."""
    is_rule = _instances_are_rules(code) if isinstance(code, type) else callable(code)
    return _rule_class(code, target) if is_rule else code


def _instances_are_rules(cls: type) -> bool:
    can_be_called = any("__call__" in vars(it) for it in cls.__mro__) and not issubclass(cls, torch.nn.Module)
    return (hasattr(cls, "act") or can_be_called) and not issubclass(cls, Agent)


@functools.cache
def _rule_class(code: Any, target: str) -> type[Rule]:
    """The arguments of a class, and those of a function after the observation, are its settings."""
    parameters = list(inspect.signature(code).parameters.values())
    if not isinstance(code, type) and (not parameters or parameters.pop(0).kind >= inspect.Parameter.KEYWORD_ONLY):
        raise InputError(f"{target} must take the observation: def {target.rpartition(':')[2]}(observation)")
    fields: list[Any] = []
    for it in parameters:
        if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY) and it.name not in (*_SPACES, _MASK):
            if it.default is it.empty:
                fields.append((it.name, Any))
            elif isinstance(it.default, str | int | float | list | None):
                fields.append((it.name, Any, setting(it.default)))
    settings = dataclasses.make_dataclass("Settings", fields, kw_only=True)
    return type("Rule", (Rule,), {"code": code, "target": target, "Settings": settings, "__module__": __name__})


def _acting(rule: Any) -> Any:
    return rule.act if hasattr(rule, "act") else rule.__call__


def is_only_scored(config: Config) -> bool:
    """Whether a rule plays every behaviour, so that the run takes no training step."""
    return all(issubclass(config.of(name).part("agent").cls, Rule) for name in ("", *config.behaviours))
