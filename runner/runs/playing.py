"""Pictures of a saved policy playing."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.errors import InputError
from runner.core.game import Turn, picture
from runner.envs.contract import Meet, StandIn
from runner.envs.copy import Copy, CopyPlan, Move
from runner.envs.factory import EnvFactory
from runner.envs.turns import TurnAdapter
from runner.parts.agent import Agent
from runner.parts.evaluation_env import evaluation_config
from runner.runs.saved import Saved
from runner.training.collector import Collector

_USUAL_FPS = 30


@dataclass(frozen=True)
class Frame:
    """`picture` is `[height, width, 3]` in uint8. `total_reward` is the episode's so far, summed over its players."""

    picture: np.ndarray
    step: int
    total_reward: float
    fps: float


class _OneEpisode(Copy):
    """All that a collector needs of an env. It begins no next episode, so that the last picture can be taken."""

    copies = 1

    def start(self, episode: int = 0) -> list[Turn]:
        self.total_reward = 0.0
        return super().start(episode)

    def batched(self, meet: Meet, stand_in: StandIn | None, episode: int) -> TurnAdapter:
        return TurnAdapter(self, meet, stand_in, episode)

    def step(self, moves: Mapping[int, Move]) -> list[Turn]:
        turns = self.play(moves[0])
        self.total_reward += sum(turn.reward if turn.task_reward is None else turn.task_reward for turn in turns)
        return turns


def frames(saved: Saved, episode: int = 0, most_steps: int = 10_000) -> Iterator[Frame]:
    """One greedy episode: a frame for its start, and one after each step. `episode` decides the env's seed."""
    env = evaluation_config(saved.context.config).part("env")
    streams, lessons = saved.context.streams.child("play", episode), saved.context.config.lessons
    plan = CopyPlan(streams, env.settings.frame_stack, env.settings.masks, lessons=lessons)
    factory = EnvFactory(lambda: env.cls.make_game(env.new_settings(), "rgb_array"), saved.context.agent_normalises)
    copy: Any = _OneEpisode(factory.game, 0, plan)

    def agent_for(name: str) -> Agent:
        agent = saved.behaviours[name].agent
        if copy.spaces[name] != agent.spaces:
            raise InputError(f"The policy has {agent.spaces}, and this env has {copy.spaces[name]}.")
        return agent

    with contextlib.closing(copy.game) as game:
        collector = Collector(copy, agent_for, record=False)
        fps = getattr(getattr(game, "env", None), "metadata", {}).get("render_fps") or _USUAL_FPS
        for step in range(most_steps + 1):
            yield Frame(picture(game), step, copy.total_reward, fps)
            if game.over or step == most_steps:
                return
            collector.tick()
