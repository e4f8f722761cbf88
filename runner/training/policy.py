"""Saved policies, ready to act."""

import os
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array

from runner.core.errors import InputError, suggest
from runner.core.settings import defaults
from runner.core.spaces import MASK, Spaces
from runner.core.streams import OwnGlobals, Streams
from runner.identity.naming import names_for
from runner.parts.agent import Agent
from runner.parts.base import Context
from runner.parts.config import Config
from runner.parts.registry import Registry, load_registry
from runner.parts.run_settings import RunSettings
from runner.storage.policies import read_policy
from runner.system import live_objects
from runner.training.behaviour import Behaviour


class Policy:
    """An agent with its preprocessing. One with memory or stacked frames needs `reset` when an episode starts."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        view = agent.observation_view
        self.observation_space = agent.spaces.observation.space if view is None else view.needed
        self.action_space = agent.spaces.action.space
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Begin new episodes. With a `seed`, the actions that are sampled from now on repeat."""
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        #: For each row of the batch, its last encoded observation and its memory.
        self._previous: list[Any] = []
        self._memory = np.zeros((0, self.agent.memory_size + self.agent.noise_size), np.float32)

    def act(self, observation: Any, mask: Any = None, *, deterministic: bool = True) -> Any:
        """The best action for one of the env's own observations, or else one sampled as at the end of training.

        `mask` is for envs that give theirs in `info`. A policy that was trained with `env.masks=false` heeds none.
        """
        self._resize(1)
        action = self._act([observation], [mask], deterministic, "one observation")
        return self.agent.spaces.action.decode(action[0])

    def act_batch(
        self, observations: Any, masks: Any = None, *, deterministic: bool = True, episode_start: Any = None
    ) -> Any:
        """`act` for a list of observations or a vector env's batch. The actions are as a vector env takes them.

        With memory or stacked frames each row is an episode of its own, and begins anew where `episode_start` is true.
        """
        try:
            rows = _rows(self.observation_space, observations)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"act_batch takes a batch of {self.observation_space} ({error}).") from None
        for name, given in (("masks", masks), ("episode_start", episode_start)):
            if given is not None and (not isinstance(given, Sized) or len(given) != len(rows)):
                raise InputError(f"{name} must have an entry for each of the {len(rows)} observations.")
        actions: Any = create_empty_array(self.action_space, len(rows))
        if not rows:
            return actions
        self._resize(len(rows))
        for row in () if episode_start is None else np.flatnonzero(episode_start):
            self._previous[row], self._memory[row] = None, 0
        chosen = self._act(
            rows, [None] * len(rows) if masks is None else masks, deterministic, "in each row one observation"
        )
        return concatenate(self.action_space, self.agent.spaces.action.decode_each(chosen), actions)

    def _resize(self, rows: int) -> None:
        if rows == (before := len(self._previous)):
            return
        if before and (self.agent.memory_size or self.agent.spaces.observation.frames > 1):
            raise InputError(f"The policy remembers {before} episodes, not {rows}. To begin others, call reset().")
        self._previous, self._memory = [None] * rows, np.zeros((rows, self._memory.shape[1]), np.float32)

    def _act(self, rows: Sequence[Any], masks: Sequence[Any], deterministic: bool, wanted: str) -> np.ndarray:
        agent, spaces, allowed = self.agent, self.agent.spaces, None
        try:
            rows = list(map(view.complete, rows)) if (view := agent.observation_view) else rows
            encoded = list(map(spaces.observation.encode, rows, self._previous))
            each = [spaces.mask(row, {MASK: it}) for row, it in zip(rows, masks, strict=True) if agent.uses_masks]
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(f"This policy takes {wanted} of {self.observation_space} ({error}).") from None
        batch = encoded[0][None] if len(encoded) == 1 else np.stack(encoded)
        if not spaces.observation.finite(batch):
            raise InputError("The observation holds NaN or infinity.")
        if any(it is not None for it in each):
            allowed = np.stack([np.ones(sum(spaces.action.choices), bool) if it is None else it for it in each])
            if not spaces.action.possible(allowed).all():
                raise InputError("The action mask allows nothing.")
        self._previous = encoded
        if deterministic:
            return agent.act(batch, self._memory, allowed)[0]
        # An agent that was just loaded is at the start of its schedules, where it may explore at random.
        progress, warming = agent.progress, agent.warming_up
        agent.progress = 1.0
        agent.warm_up(False)
        try:
            return agent.act(batch, self._memory, allowed, self._rng)[0]
        finally:
            agent.progress = progress
            agent.warm_up(warming)


def _rows(space: gym.Space[Any], batch: Any) -> list[Any]:
    """A vector env gives a dict or a tuple of batches where the space is one."""
    if isinstance(space, gym.spaces.Dict) and isinstance(batch, Mapping):
        columns = {key: _rows(space.spaces[key], it) for key, it in batch.items() if key in space.spaces}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(space, gym.spaces.Tuple) and isinstance(batch, tuple):
        return list(zip(*(_rows(*pair) for pair in zip(space.spaces, batch, strict=True)), strict=True))
    return list(batch.numpy(force=True) if isinstance(batch, torch.Tensor) else batch)


def load_policy(path: str | os.PathLike[str], behaviour: str | None = None, plugins: Sequence[Any] = ()) -> Policy:
    """Open a policy file, a checkpoint or a run's last policy.

    No code that the file names is run, unless this process has been given it as an object. Pass any other in `plugins`:
    a plugin file, a `module:Name`, or the class itself.
    """
    policy = read_policy(path := os.fspath(path))
    name = one_behaviour(policy, behaviour, path)
    saved = policy["behaviours"][name]
    named = [it for each in plugins for it in (names_for(each, saved["config"]) if callable(each) else [str(each)])]
    return Policy(load_behaviour(name, saved, load_registry([*named, *live_objects.given])).agent)


def one_behaviour(policy: Mapping[str, Any], name: str | None, path: str) -> str:
    """The behaviour of a saved policy that `name` means. If there is only one, it needs no name."""
    names = list(policy["behaviours"])
    if name is None and len(names) == 1:
        return str(names[0])
    if name is None or name not in names:
        hint = suggest(name or "", names)
        raise InputError(f"{path} holds the behaviours {', '.join(names)}. Name one with behaviour=NAME.{hint}")
    return name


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
