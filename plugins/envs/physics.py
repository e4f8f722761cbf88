"""Gymnasium's Box2D and MuJoCo tasks. They resume by replaying the running episode, which both engines repeat."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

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

    @classmethod
    def make_env(cls, settings: Any, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        env = super().make_env(settings, kwargs)
        return FreshWorld(env) if hasattr(env.unwrapped, "_destroy") else env


class FreshWorld(gym.Wrapper[Any, Any, Any, Any]):
    """Gives each episode a new Box2D world. A used one orders contacts by its past, which no replay could repeat."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        game: Any = self.unwrapped
        game._destroy()
        game.world = type(game.world)(gravity=tuple(game.world.gravity))
        return self.env.reset(seed=seed, options=options)


class MuJoCo(GymEnv):
    """Any of Gymnasium's MuJoCo tasks."""

    @dataclass
    class Settings(GymEnv.Settings):
        id: str = setting("Hopper-v5", "A MuJoCo id.")

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        super().check(settings, config)
        runner.require("mujoco", "mujoco")
