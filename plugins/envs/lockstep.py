"""A Gymnasium vector env, in any autoreset mode, as the turns of its copies."""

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

    def __init__(self, env: Any, keys: Sequence[str], batch: Any = None) -> None:
        """`keys` are those of `info` that reports hold. The env is called through `batch`, if there is one."""
        self.batch = batch
        self.env, self.keys = env, (*keys, _TASK_REWARD)
        if "autoreset_mode" not in env.metadata:
            raise InputError(
                f"{type(env).__name__} does not say when it resets its copies.\n"
                "Set its metadata['autoreset_mode'] to one of gymnasium.vector.AutoresetMode."
            )
        self.mode = AutoresetMode(env.metadata["autoreset_mode"])

    def reset(self, seed: int) -> Iterator[Report]:
        return self._beginnings(
            range(self.env.num_envs), *(self.batch.reset(seed) if self.batch else self.env.reset(seed=seed))
        )

    def step(self, actions: Sequence[Any]) -> Iterator[Report]:
        """Use each report before asking for the next: the env may write over its arrays."""
        observations, rewards, terminated, truncated, info = (self.batch or self.env).step(self.joined(actions))
        outcomes = zip(np.asarray(rewards, float).tolist(), map(bool, terminated), map(bool, truncated), strict=True)
        ended = np.logical_or(terminated, truncated)
        for copy, (observation, outcome) in enumerate(zip(self._each(observations), outcomes, strict=True)):
            if self.mode is AutoresetMode.SAME_STEP and ended[copy]:
                yield copy, info["final_obs"][copy], *outcome, self._own(info.get("final_info", {}), copy)
            else:
                yield copy, observation, *outcome, self._own(info, copy)
        if self.mode is not AutoresetMode.NEXT_STEP and ended.any():
            if self.mode is AutoresetMode.DISABLED:
                options = {"reset_mask": ended}
                observations, info = self.batch.reset_some(ended) if self.batch else self.env.reset(options=options)
            yield from self._beginnings(np.flatnonzero(ended).tolist(), observations, info)

    def joined(self, actions: Sequence[Any]) -> Any:
        space = self.env.single_action_space
        empty: Any = utils.create_empty_array(space, len(actions))
        return utils.concatenate(space, actions, empty)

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
        # ALE takes only 31 bits. Any other env gets all of a stored run's wider seeds, and so scores as it did.
        of_ale = type(getattr(self.env, "unwrapped", self.env)).__module__.startswith("ale_py")
        return [(PLAYER, *next(self.lockstep.reset(seed % 2**31 if of_ale else seed))[1:])]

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
    """The copies of one vector env."""

    #: A number of steps that no episode exceeds, or 0 if none is known.
    limit = 0

    def __init__(self, env: Any, settings: Any, context: runner.Context, extras: Sequence[str], own_code: bool) -> None:
        self.env, self.settings, self.extras = env, settings, extras
        self.batch = provisional.ResumableBatch(env, context.streams, context.note, own_code, settings.replay_limit)
        self.lockstep = Lockstep(env, ["action_mask", *extras], self.batch)
        self.uses_globals = own_code
        self._spaces = runner.Spaces(env.single_observation_space, env.single_action_space, settings.frame_stack)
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
        return [self._turn(*report) for report in self.lockstep.reset(self.seeded_at)]

    def step(self, moves: Mapping[int, Mapping[str, Any]]) -> list[runner.Turn]:
        decode = self._spaces.action.decode
        actions = [decode(moves[copy].get(PLAYER, self._idle)) for copy in range(self.env.num_envs)]
        return [self._turn(*report) for report in self.lockstep.step(actions)]

    def save(self) -> dict[str, Any]:
        position = {"seeded_at": self.seeded_at, "episodes": self.episodes, "latest": self.latest}
        return {"position": position, "batch": self.batch.save()}

    def load(self, saved: Mapping[str, Any]) -> list[runner.Turn]:
        position = saved["position"]
        if not self.batch.load(saved["batch"], self._decoded):
            return self.start({0: max(position["episodes"]) + 1})
        self.seeded_at, self.episodes, self.latest = position["seeded_at"], position["episodes"], position["latest"]
        return []

    def close(self) -> None:
        self.env.close()

    def _decoded(self, encoded: Any) -> Iterator[Any]:
        codec = self._spaces.action
        for actions in np.frombuffer(encoded, codec.dtype).reshape(-1, self.env.num_envs, *codec.shape):
            yield self.lockstep.joined([codec.decode(it) for it in actions.tolist()])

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
