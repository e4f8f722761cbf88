"""Gymnasium's Box2D and MuJoCo tasks. They resume by replaying the running episode, which both engines repeat."""

from dataclasses import dataclass
from typing import Any

import runner
from runner import setting

from .gym import GymEnv


class Box2D(GymEnv):
    """Any of Gymnasium's Box2D tasks."""

    @dataclass
    class Settings(GymEnv.Settings):
        id: str = setting("LunarLander-v3", "A Box2D id.")

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        super().check(settings, config)
        runner.require("Box2D", "box2d")


class MuJoCo(GymEnv):
    """Any of Gymnasium's MuJoCo tasks."""

    @dataclass
    class Settings(GymEnv.Settings):
        id: str = setting("Hopper-v5", "A MuJoCo id.")

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        super().check(settings, config)
        runner.require("mujoco", "mujoco")
