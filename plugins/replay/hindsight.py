"""Hindsight experience replay (Andrychowicz et al. 2017)."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, provisional, setting
from runner.toolkit import Batch

from .episodes import EpisodeIndex
from .goals import GoalFunction, Infos
from .uniform import Uniform

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class Hindsight(Uniform):
    """Replays rows as if the goal had been one that their episode reached, with the env's reward for that goal."""

    @dataclass
    class Settings(Uniform.Settings):
        strategy: Literal["future", "final", "episode"] = setting(
            "future", "The new goal is what this or a later step reached, what the last did, or what any did."
        )
        goals: float = setting(4, "Rows drawn with a new goal, for each one with its own.", low=0)
        info: list[str] = setting([], "Keys of info that the env's compute_reward or compute_terminated reads.")

    takes_tensors = recurrent = False
    transient = ("codec", "exits", "compute_reward", "compute_terminated")

    @classmethod
    def env_extras(cls, settings: Settings) -> Sequence[str]:
        return settings.info

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if settings.demos and settings.info:
            raise InputError("replay.info needs the env's info for each row, and replay.demos has none. Leave one out.")

    def prepare(self) -> None:
        self.codec = self.agent.spaces.observation
        _check_goals(self.codec.space)
        self.episodes = EpisodeIndex(self.capacity)
        with contextlib.ExitStack() as exits:
            reward = None
            for task in provisional.running_tasks(self.context, exits):
                if reward := GoalFunction.find(task, "compute_reward"):
                    break
            if reward is None:
                raise InputError(
                    "replay=her needs the env's compute_reward(achieved_goal, desired_goal, info), and it has none."
                )
            self.compute_reward, self.compute_terminated = reward, GoalFunction.find(task, "compute_terminated")
            self.exits = exits.pop_all()

    def add(self, steps: runner.Steps) -> None:
        rows = Batch(steps.rows())
        self._check_against_env(rows)
        super().add(steps)
        self.episodes.add(rows.first, steps.lengths)

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        rows: Any = super().draw(size, rng).rows
        others = self.episodes.pick(rows, self.settings.strategy, rng)
        if self.frames is not None:
            others = np.where(self.frames.lost(others), rows, others)
        goals = self.codec.read(self.batch(others).next_observation, ACHIEVED)
        return self._relabelled(rows, rng.random(size) * (self.settings.goals + 1) >= 1, goals)

    def after(self, batch: Batch) -> tuple[Batch, np.ndarray]:
        """The rows of an n-step return all have the goal of its first."""
        following, goes_on = super().after(self.batch(batch.row))
        goals = self.codec.read(batch.observation, DESIRED)
        return self._relabelled(following.rows, batch.relabelled, goals), goes_on

    def altered_observations(self, steps: runner.Steps) -> np.ndarray:
        """Real goals may hardly vary, and a normaliser that had seen only those would clip every new one."""
        observations = steps.observation[steps.valid]
        self.codec.write(observations, DESIRED, self.codec.read(steps.next_observation[steps.valid], ACHIEVED))
        return observations

    def close(self) -> None:
        self.exits.close()

    def _relabelled(self, rows: Any, changed: np.ndarray, goals: np.ndarray) -> Batch:
        """These rows, with the new `goals` where `changed` is true."""
        stored, codec = self.batch(rows), self.codec
        columns = {name: stored[name] for name in stored.columns}
        if changed.any():
            real, goals = Batch(columns, np.flatnonzero(changed)), goals[changed]
            achieved, infos = codec.read(real.next_observation, ACHIEVED), self._infos(real)
            new = {"reward": self.compute_reward(achieved, goals, infos)}
            if self.compute_terminated is not None and self.compute_terminated.exists(achieved, goals, infos):
                ended = real.terminated | real.truncated
                new["terminated"] = self.compute_terminated(achieved, goals, infos) > 0
                if real.terminated.any():
                    # An end that the real goal does not explain, such as a fall, is one for any goal.
                    by_goal = self.compute_terminated(achieved, codec.read(real.observation, DESIRED), infos) > 0
                    new["terminated"] |= real.terminated & ~by_goal
                new["truncated"] = ended & ~new["terminated"]
            for name in ("observation", "next_observation"):
                new[name] = real[name]
                codec.write(new[name], DESIRED, goals)
            for name, values in new.items():
                columns[name][changed] = values
        return Batch(columns | {"row": rows, "relabelled": changed})

    def _infos(self, rows: Batch) -> Infos:
        if lacking := [key for key in self.settings.info if f"next_info/{key}" not in rows.columns]:
            raise InputError(f"replay.info names {lacking[0]}, which is not in the info that the env's step gives.")
        columns = {key: rows[f"next_info/{key}"] for key in self.settings.info}
        return [{key: column[row] for key, column in columns.items()} for row in range(len(rows))]

    def _check_against_env(self, rows: Batch) -> None:
        """New goals are scored rightly only if the real ones are."""
        achieved, infos = self.codec.read(rows.next_observation, ACHIEVED), self._infos(rows)
        desired = self.codec.read(rows.observation, DESIRED)
        if not (right := self.compute_reward.agrees(rows.reward, achieved, desired, infos)).all():
            # An env may draw its next goal before it works out the reward.
            later = self.codec.read(rows.next_observation, DESIRED)
            for row in np.flatnonzero(~(right | self.compute_reward.agrees(rows.reward, achieved, later, infos))):
                raise InputError(
                    f"replay=her cannot work out this env's rewards: a step gave {rows.reward[row]:g}, where "
                    f"compute_reward gives {self.compute_reward(achieved, desired, infos)[row]:g} for its goals.\n"
                    "A wrapper that changes rewards or goals needs a compute_reward of its own. To scale or clip "
                    "rewards, use reward.env. Name any keys of info that it reads in replay.info=[...]"
                )


def _check_goals(space: gym.Space[Any]) -> None:
    if not (isinstance(space, gym.spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()):
        raise InputError(f"replay=her needs a Dict observation with {ACHIEVED} and {DESIRED}. This env shows {space}.")
    achieved, desired = space[ACHIEVED], space[DESIRED]
    if achieved.shape is None or achieved.shape != desired.shape:
        raise InputError(
            f"replay=her puts an {ACHIEVED} in the place of the {DESIRED}, so each must be one array, of the same "
            f"shape. They are {achieved} and {desired}."
        )
