"""Saved policies, ready to act."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from runner.core.errors import InputError, suggest
from runner.core.settings import defaults
from runner.core.spaces import MASK, Spaces
from runner.core.streams import OwnGlobals, Streams
from runner.parts.agent import Agent
from runner.parts.base import Context
from runner.parts.config import Config
from runner.parts.registry import Registry, load_registry
from runner.parts.run_settings import RunSettings
from runner.storage.policies import read_policy
from runner.training.behaviour import Behaviour


class Policy:
    """An agent with its preprocessing. One with memory or stacked frames needs `reset` when an episode starts."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.observation_space = agent.spaces.observation.space
        self.action_space = agent.spaces.action.space
        self.reset()

    def reset(self) -> None:
        self._previous: np.ndarray | None = None
        self._memory = np.zeros((1, self.agent.memory_size + self.agent.noise_size), np.float32)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The best action for one of the env's own observations. `mask` is for envs that give theirs in `info`.

        A policy that was trained with `env.masks=false` heeds no mask, as in training.
        """
        spaces = self.agent.spaces
        try:
            self._previous = spaces.observation.encode(observation, self._previous)
            allowed = spaces.mask(observation, {MASK: mask}) if self.agent.uses_masks else None
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(f"This policy takes one observation of {self.observation_space} ({error}).") from None
        if not spaces.observation.finite(self._previous):
            raise InputError("The observation holds NaN or infinity.")
        if allowed is not None and not all(map(np.any, np.split(allowed, np.cumsum(spaces.action.choices)[:-1]))):
            raise InputError("The action mask allows nothing.")
        action, _ = self.agent.act(self._previous[None], self._memory, None if allowed is None else allowed[None])
        return spaces.action.decode(action[0])


def load_policy(path: str | os.PathLike[str], behaviour: str | None = None, plugins: Sequence[str] = ()) -> Policy:
    """Open a policy file, a checkpoint or a run's last policy.

    No code that the file names is run. If the agent came from a plugin file, pass that in `plugins`.
    """
    saved = read_policy(path)["behaviours"]
    if behaviour is None and len(saved) == 1:
        behaviour = next(iter(saved))
    if behaviour is None or behaviour not in saved:
        hint = suggest(behaviour or "", saved)
        raise InputError(f"{path} holds the behaviours {', '.join(saved)}. Name one with behaviour=NAME.{hint}")
    return Policy(load_behaviour(behaviour, saved[behaviour], load_registry(plugins)).agent)


def load_behaviour(name: str, saved: Mapping[str, Any], registry: Registry, device: str = "cpu") -> Behaviour:
    """One entry of a policy file, as a behaviour that acts and does not learn."""
    # A package that added a key for training need not be installed where the policy acts.
    known = {*registry.keys, *defaults(RunSettings)}
    config = Config.from_plain({key: it for key, it in saved["config"].items() if key in known}, registry)
    try:
        spaces = Spaces.from_plain(saved["spaces"])
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise InputError(f"The saved policy is damaged: its spaces cannot be read ({error!r}).") from None
    context = Context(config, Streams(config.seed), device, name, spaces)
    with OwnGlobals(0, with_torch=True):
        behaviour = Behaviour(context, learns=False)
    try:
        behaviour.agent.load_state_dict({key: torch.tensor(value) for key, value in saved["weights"].items()})
    except RuntimeError as error:
        raise InputError(f"The saved weights do not fit the agent as its code now builds it.\n{error}") from None
    return behaviour
