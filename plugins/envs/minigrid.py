"""MiniGrid's grid worlds (Chevalier-Boisvert et al. 2023)."""

from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, setting

from .gym import GymEnv


class MiniGrid(GymEnv):
    """Any MiniGrid id. The agent sees the grid, and not the text of the mission."""

    @dataclass
    class Settings(GymEnv.Settings):
        id: str = setting("MiniGrid-Empty-5x5-v0", "A MiniGrid id, module:Id, or path/to/file.py:ClassOrFunction.")
        view: Literal["partial", "full"] = setting("partial", "What is in front of the agent, or the full grid.")
        pixels: bool = setting(False, "Show the view as it is drawn, and not as symbols.")
        tile_size: int = setting(8, "Pixels along the side of a cell.", low=2, high=64)
        layout: int | None = setting(None, "The seed of one layout for all episodes; a new one in each if null.", low=0)

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        super().check(settings, config)
        runner.require("minigrid", "minigrid")

    @classmethod
    def make_env(cls, settings: Any, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        wrappers = runner.require("minigrid.wrappers", "minigrid")
        env, full = super().make_env(settings, kwargs), settings.view == "full"
        if not hasattr(env.unwrapped, "gen_obs"):
            raise InputError(f"env.id={settings.id} is not a MiniGrid env. Use env=gym for it.")
        from .minigrid_view import speed_up

        speed_up(env.unwrapped)
        if settings.layout is not None:
            env = OneLayout(env, settings.layout)
        if settings.pixels:
            draw = wrappers.RGBImgObsWrapper if full else wrappers.RGBImgPartialObsWrapper
            return wrappers.ImgObsWrapper(draw(env, settings.tile_size))
        return OneHotCells(wrappers.FullyObsWrapper(env) if full else env)


class OneLayout(gym.Wrapper[Any, Any, Any, Any]):
    """Resets with the same seed. MiniGrid's own wrapper for this warns whenever it is given another."""

    def __init__(self, env: gym.Env[Any, Any], layout: int) -> None:
        super().__init__(env)
        self.layout = layout

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=self.layout, options=options)


class OneHotCells(gym.ObservationWrapper[Any, Any, Any]):
    """The symbolic view as `[channel, x, y]`, with a channel for each object, colour and state.

    MiniGrid's own wrapper for this loops over the cells in Python, which takes as long as the step itself.
    """

    #: A door has three states. In the full grid, the agent's state is one of its four directions.
    STATES = 4

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        constants = runner.require("minigrid.core.constants", "minigrid")
        sizes = [len(constants.OBJECT_TO_IDX), len(constants.COLOR_TO_IDX), self.STATES]
        width, height, _ = env.observation_space["image"].shape  # type: ignore[index]
        # Padded to a square, so that there is no doubt about which axis holds the channels.
        self._shape = (sum(sizes), max(width, height), max(width, height))
        self._first_channels = np.cumsum([0, *sizes[:-1]])
        self._x, self._y = np.indices((width, height, 1))[:2]
        self.observation_space = gym.spaces.Box(0, 1, self._shape, np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        cells = np.zeros(self._shape, np.uint8)
        cells[observation["image"] + self._first_channels, self._x, self._y] = 1
        return cells
