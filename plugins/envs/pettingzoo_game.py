"""One PettingZoo env as a game. Its agents are called players here, as an agent is what plays them."""

import copy
import fnmatch
import functools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, Sighting

from . import parameters
from .gym_game import reaches_torch, saves

_TEAM = re.compile(r"\?team=([0-9]+)")
_NUMBER = re.compile(r"(?<=.)_[0-9]+$")
_STATE = "state"
_MOST_STATE = 100_000


class ZooGame(runner.Game):
    """What both forms share: names, spaces, the global state, the time limit, and the env's own saved state."""

    def __init__(self, env: Any, settings: Any) -> None:
        self.env, self.task, self.settings = env, env.unwrapped, settings
        if not hasattr(self.task, "metadata"):
            # PettingZoo reads it to word the error which says that an env has no state.
            self.task.metadata = {}
        modules = [sys.modules[base.__module__] for base in type(self.task).__mro__]
        self.uses_torch = reaches_torch(modules)
        self.parameters: Mapping[str, Any] = {}
        #: The env's own id of each player, which need not be text.
        self.ids: dict[str, Any] = {}
        #: The latest observation of each player that is in the game, and what it has got since then.
        self.seen: dict[Any, Any] = {}
        self.owed: dict[Any, float] = {}
        self.elapsed = 0
        self._state_size: int | None = None

    def configure(self, parameters: Mapping[str, Any]) -> None:
        self.parameters = parameters

    def players(self) -> Sequence[str]:
        return [self._name(agent) for agent in self._possible_agents()]

    def spaces(self, player: str) -> tuple[gym.Space[Any], gym.Space[Any]]:
        agent = self.ids.get(player, player)
        return self.env.observation_space(agent), self.env.action_space(agent)

    def behaviour(self, player: str) -> str:
        return _look_up(self.settings.behaviours, player) or _stem(player)

    def possible_behaviours(self) -> set[str]:
        stems = set(map(_stem, self.players()))
        return stems | set(self.settings.behaviours.values()) if stems else stems

    def team(self, player: str) -> str:
        """Unless it is given: its behaviour where there are or may be several, and else a team of its own."""
        if given := _look_up(self.settings.teams, player):
            return given
        if marked := _TEAM.search(player):
            return marked[1]
        return self.behaviour(player) if self._mixed else player

    def state_size(self) -> int:
        if self._state_size is None:
            self._state_size = len(self._state()) if _STATE in self.extras else 0
        if self._state_size > _MOST_STATE:
            raise InputError(
                f"This env's global state has {self._state_size:,} numbers, and a central critic takes at most "
                f"{_MOST_STATE:,}. Give the env a smaller state(), or use agent=ppo."
            )
        return self._state_size

    def holders(self) -> dict[str, Any]:
        return {"env": self.task, "game": self}

    def snapshot(self) -> Any:
        if not saves(self.task):
            return None
        return {
            "own": self.task.state_dict(),
            **{name: getattr(self, name) for name in ("ids", "seen", "owed", "elapsed")},
        }

    def restore(self, snapshot: Any) -> None:
        if snapshot is not None:
            self.task.load_state_dict(snapshot["own"])
            self.ids, self.seen, self.owed, self.elapsed = (snapshot[it] for it in ("ids", "seen", "owed", "elapsed"))
            self.over = False

    def needs_replay(self) -> bool:
        return self.env is not self.task or not saves(self.task)

    def holds_own_state(self) -> bool:
        return saves(self.task)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    @functools.cached_property
    def _mixed(self) -> bool:
        return len({self.behaviour(player) for player in self.players()}) != 1

    def _reset(self, seed: int) -> Any:
        self.seen, self.owed, self.elapsed, self.over = {}, {}, 0, False
        result = parameters.reset([self.env, self.task], seed, self.parameters)
        if not self.env.agents:
            raise InputError("The env has no agents after its reset. Set self.agents there.")
        return result

    def _possible_agents(self) -> Sequence[Any]:
        return getattr(self.env, "possible_agents", ())

    def _name(self, agent: Any) -> str:
        name = f"agent_{agent}" if isinstance(agent, int | np.integer) else str(agent)
        self.ids[name] = agent
        return name

    def _out_of_time(self) -> bool:
        self.elapsed += 1
        return self.elapsed == self.settings.max_episode_steps

    def _timestep(
        self, agent: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Sighting:
        self.seen[agent] = observation
        if terminated or truncated:
            del self.seen[agent]
        return self._name(agent), observation, reward, terminated, truncated, info or {}

    def _with_state(self, timesteps: list[Sighting]) -> list[Sighting]:
        if _STATE not in self.extras or not timesteps:
            return timesteps
        state = self._state({self.ids[it[0]]: it[1] for it in timesteps})
        return [(*it[:5], {**it[5], _STATE: state}) for it in timesteps]

    def _state(self, latest: Mapping[Any, Any] | None = None) -> np.ndarray:
        """The env's own, or else every player's latest observation, with zeros for those that are absent."""
        try:
            state = self.env.state()
        except NotImplementedError:
            if not self._possible_agents():
                raise InputError("A central critic needs the env to have state() or possible_agents.") from None
            seen = self.seen | dict(latest or {})
            spaces = {it: self.env.observation_space(it) for it in self._possible_agents()}
            flat: list[Any] = [
                gym.spaces.flatten(space, seen[agent]) if agent in seen else np.zeros(gym.spaces.flatdim(space))
                for agent, space in spaces.items()
            ]
            return np.concatenate(flat, dtype=np.float32)
        if isinstance(state, dict | tuple) and hasattr(self.env, "state_space"):
            state = gym.spaces.flatten(self.env.state_space, state)
        return np.asarray(state, np.float32).reshape(-1)


class ParallelGame(ZooGame):
    """A player acts when it is given an observation. Its rewards add up while it is not."""

    def reset(self, seed: int) -> list[Sighting]:
        result = self._reset(seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError("The env's reset must return (observations, infos), as PettingZoo's parallel envs do.")
        return self._timesteps(result[0], {}, {}, {}, result[1], False)

    def step(self, actions: Mapping[str, Any]) -> list[Sighting]:
        result = self.env.step({self.ids[player]: action for player, action in actions.items()})
        if not isinstance(result, tuple) or len(result) != 5:
            raise InputError("The env's step must return (observations, rewards, terminations, truncations, infos).")
        observations, rewards, terminations, truncations, infos = result
        return self._timesteps(observations, rewards, terminations, truncations, infos, self._out_of_time())

    def _timesteps(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any, out_of_time: bool
    ) -> list[Sighting]:
        for agent, reward in rewards.items():
            self.owed[agent] = self.owed.get(agent, 0.0) + reward
        present = dict.fromkeys(it for it in self.env.agents if not (terminations.get(it) or truncations.get(it)))
        self.over = out_of_time or not present
        timesteps = []
        for agent in dict.fromkeys([*self.seen, *present]):
            stays = agent in present
            # One that leaves the list without a flag has terminated.
            terminated = not stays and bool(terminations.get(agent) or not truncations.get(agent))
            truncated = not terminated and (out_of_time or not stays)
            if agent in observations or (agent in self.seen and (terminated or truncated)):
                observation = observations[agent] if agent in observations else self.seen[agent]
                reward = self.owed.pop(agent, 0.0)
                timesteps.append(self._timestep(agent, observation, reward, terminated, truncated, infos.get(agent)))
        return self._with_state(timesteps)


class TurnGame(ZooGame):
    """`last` gives a player all that it has got since its previous move, so each move is credited with just that."""

    def reset(self, seed: int) -> list[Sighting]:
        self._reset(seed)
        return self._until_a_move(False)

    def step(self, actions: Mapping[str, Any]) -> list[Sighting]:
        (action,) = actions.values()
        self.env.step(action)
        return self._until_a_move(self._out_of_time())

    def _until_a_move(self, out_of_time: bool) -> list[Sighting]:
        """Retire the players that are done, until one must act or none is left."""
        env, timesteps, retired = self.env, [], set()
        while env.agents:
            agent = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            if not (terminated or truncated):
                if not out_of_time:
                    timesteps += self._with_state([self._timestep(agent, observation, reward, False, False, info)])
                break
            if agent in retired:
                raise InputError(f"{agent} is done, but step(None) did not remove it. Call self._was_dead_step there.")
            retired.add(agent)
            # The env may write the next player's observation into the same array.
            last = self._timestep(agent, copy.deepcopy(observation), reward, terminated, truncated, info)
            timesteps += self._with_state([last])
            env.step(None)
        self.over = out_of_time or not env.agents
        for agent in [it for it in self.seen if out_of_time or it not in env.agents]:
            if agent in env.agents:
                observation, terminated = copy.deepcopy(env.observe(agent)), bool(env.terminations[agent])
                # The reward is what `last` would give, if it were this player's turn.
                facts = (observation, env._cumulative_rewards[agent], terminated, not terminated, env.infos[agent])
            else:
                facts = (self.seen[agent], 0.0, True, False, {})
            timesteps += self._with_state([self._timestep(agent, *facts)])
        return timesteps


def _stem(player: str) -> str:
    return _NUMBER.sub("", _TEAM.sub("", player))


def _look_up(patterns: Mapping[str, str], player: str) -> str | None:
    return patterns.get(player) or next((it for key, it in patterns.items() if fnmatch.fnmatchcase(player, key)), None)
