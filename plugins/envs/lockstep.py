"""A Gymnasium vector env, in any autoreset mode, as the turns of its copies."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, utils

import runner
from runner import InputError, RunError, provisional

from .gym_game import PLAYER

_TASK_REWARD = provisional.TASK_REWARD
#: A copy, its observation, reward, terminated, truncated and info.
Report = tuple[int, Any, float, bool, bool, Mapping[str, Any]]


class Lockstep:
    """Hides the autoreset mode: each episode's true last observation is reported, and then the next one's first."""

    def __init__(self, env: Any, keys: Sequence[str]) -> None:
        """`keys` are those of `info` that reports hold."""
        self.env, self.keys = env, (*keys, _TASK_REWARD)
        if "autoreset_mode" not in env.metadata:
            raise InputError(
                f"{type(env).__name__} does not say when it resets its copies.\n"
                "Set its metadata['autoreset_mode'] to one of gymnasium.vector.AutoresetMode."
            )
        self.mode = AutoresetMode(env.metadata["autoreset_mode"])

    def reset(self, seed: int) -> Iterator[Report]:
        return self._beginnings(range(self.env.num_envs), *self.env.reset(seed=seed))

    def step(self, actions: Sequence[Any]) -> Iterator[Report]:
        """Use each report before asking for the next: the env may write over its arrays."""
        space = self.env.single_action_space
        empty: Any = utils.create_empty_array(space, len(actions))
        batch = utils.concatenate(space, actions, empty)
        observations, rewards, terminated, truncated, info = self.env.step(batch)
        outcomes = zip(np.asarray(rewards, float).tolist(), map(bool, terminated), map(bool, truncated), strict=True)
        ended = np.logical_or(terminated, truncated)
        for copy, (observation, outcome) in enumerate(zip(self._each(observations), outcomes, strict=True)):
            if self.mode is AutoresetMode.SAME_STEP and ended[copy]:
                yield copy, info["final_obs"][copy], *outcome, self._own(info.get("final_info", {}), copy)
            else:
                yield copy, observation, *outcome, self._own(info, copy)
        if self.mode is not AutoresetMode.NEXT_STEP and ended.any():
            if self.mode is AutoresetMode.DISABLED:
                observations, info = self.env.reset(options={"reset_mask": ended})
            yield from self._beginnings(np.flatnonzero(ended).tolist(), observations, info)

    def _beginnings(self, copies: Sequence[int], observations: Any, info: Any) -> Iterator[Report]:
        each = list(self._each(observations))
        return ((copy, each[copy], 0.0, False, False, self._own(info, copy)) for copy in copies)

    def _each(self, observations: Any) -> Any:
        if isinstance(observations, np.ndarray):
            return observations
        return utils.iterate(self.env.observation_space, observations)

    def _own(self, info: Mapping[str, Any], copy: int) -> dict[str, Any]:
        present = (key for key in self.keys if key in info and (f"_{key}" not in info or info[f"_{key}"][copy]))
        return {key: info[key][copy] for key in present}


class SingleCopy(runner.Game):
    """A vector env of one copy, for whatever plays episodes one by one, as evaluation does."""

    def __init__(self, env: Any) -> None:
        self.env, self.lockstep = env, Lockstep(env, ["action_mask"])

    def reset(self, seed: int) -> list[runner.Sighting]:
        self.over = False
        # ALE takes only 31 bits.
        return [(PLAYER, *next(self.lockstep.reset(seed % 2**31))[1:])]

    def step(self, actions: Mapping[str, Any]) -> list[runner.Sighting]:
        report = next(self.lockstep.step([actions[PLAYER]]))
        self.over = report[3] or report[4]
        return [(PLAYER, *report[1:])]

    def spaces(self, player: str) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return self.env.single_observation_space, self.env.single_action_space

    def render(self) -> Any:
        frames = self.env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.env.close()


class AllCopies:
    """The copies of one vector env. It resumes by the env's `state_dict`, or by replaying all since it was seeded."""

    #: A number of steps that no episode exceeds, or 0 if none is known.
    limit = 0

    def __init__(self, env: Any, settings: Any, context: runner.Context, extras: Sequence[str], own_code: bool) -> None:
        self.env, self.settings, self.streams, self.extras = env, settings, context.streams, extras
        self.lockstep = Lockstep(env, ["action_mask", *extras])
        self.uses_globals = own_code
        self._spaces = runner.Spaces(env.single_observation_space, env.single_action_space, settings.frame_stack)
        self._saves = hasattr(env, "state_dict") and hasattr(env, "load_state_dict")
        # A copy that resets in the next step ignores its action, but must be given one.
        self._idle = np.zeros(self._spaces.action.shape, self._spaces.action.dtype).tolist()

    def spaces(self) -> dict[str, runner.Spaces]:
        return {PLAYER: self._spaces}

    def time_limit(self) -> int:
        return self.limit

    def start(self, episodes: Mapping[int, int]) -> list[runner.Turn]:
        self.seeded_at = max(episodes.values())
        self.episodes = [self.seeded_at - 1] * self.env.num_envs
        #: The latest observation of each copy, or None between its episodes.
        self.latest: list[Any] = [None] * self.env.num_envs
        self.history = None if self._saves else bytearray()
        seed = self.streams.seed("batch", self.seeded_at)
        self._globals = provisional.OwnGlobals(seed, with_torch=True) if self.uses_globals else None
        with self._globals or contextlib.nullcontext():
            # Copies count up from this seed, and some libraries take only 31 bits.
            return [self._turn(*report) for report in self.lockstep.reset(seed >> 33)]

    def step(self, moves: Mapping[int, Mapping[str, Any]]) -> list[runner.Turn]:
        return self._play([moves[copy].get(PLAYER, self._idle) for copy in range(self.env.num_envs)])

    def save(self) -> dict[str, Any]:
        return {
            "position": {"seeded_at": self.seeded_at, "episodes": self.episodes, "latest": self.latest},
            "history": None if self.history is None else bytes(self.history),
            "own": self.env.state_dict() if self._saves else None,
            "globals": self._globals and self._globals.state_dict(),
        }

    def load(self, saved: Mapping[str, Any]) -> list[runner.Turn]:
        position, action = saved["position"], self._spaces.action
        self.start({0: position["seeded_at"]})
        if self._saves:
            self.env.load_state_dict(saved["own"])
            self.episodes, self.latest = position["episodes"], position["latest"]
            if self._globals:
                self._globals.load_state_dict(saved["globals"])
            return []
        if saved["history"] is not None:
            for actions in np.frombuffer(saved["history"], action.dtype).reshape(-1, self.env.num_envs, *action.shape):
                self._play(actions.tolist())
            if self.episodes == position["episodes"] and all(map(np.array_equal, self.latest, position["latest"])):
                return []
        return self.start({0: max(position["episodes"]) + 1})

    def close(self) -> None:
        self.env.close()

    def _play(self, actions: list[Any]) -> list[runner.Turn]:
        codec = self._spaces.action
        if self.history is not None:
            self.history += np.array(actions, codec.dtype).tobytes()
            if len(self.history) > self.settings.replay_limit * codec.dtype.itemsize * math.prod(codec.shape):
                self.history = None
        with self._globals or contextlib.nullcontext():
            return [self._turn(*report) for report in self.lockstep.step([codec.decode(it) for it in actions])]

    def _turn(self, copy: int, raw: Any, reward: float, terminated: bool, truncated: bool, info: Any) -> runner.Turn:
        previous, spaces = self.latest[copy], self._spaces
        if previous is None:
            self.episodes[copy] += 1
            reward = 0.0
        try:
            observation = spaces.observation.encode(raw, previous)
            mask = spaces.mask(raw, info, terminated or truncated) if self.settings.masks else None
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise self._fault(f"an observation or action mask that does not fit its {spaces} ({error})", copy) from None
        if not math.isfinite(reward):
            raise self._fault(f"the reward {reward}", copy)
        self.latest[copy] = None if terminated or truncated else observation
        extras = {key: np.array(info[key], np.float32) for key in self.extras if key in info} or None
        facts = (observation, mask, reward, terminated, truncated, previous is None, extras)
        task_reward = float(info[_TASK_REWARD]) if _TASK_REWARD in info else None
        return runner.Turn(copy, self.episodes[copy], PLAYER, PLAYER, *facts, task_reward=task_reward)

    def _fault(self, what: str, copy: int) -> Exception:
        error = InputError if self.episodes[copy] == 0 and self.latest[copy] is None else RunError
        return error(f"The env gave {what}, in copy {copy} in its episode {self.episodes[copy]}.")
