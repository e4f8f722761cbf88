"""The DeepMind Control Suite (Tassa et al. 2018)."""

import contextlib
import traceback
import warnings
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, setting

from .dm_env import FromDmEnv
from .gym import LibraryEnv, making, with_time_limit


class DmControl(LibraryEnv):
    """Any task of the DeepMind Control Suite."""

    libraries = ("dm_control", "mujoco")

    @dataclass
    class Settings(LibraryEnv.Settings):
        id: str = setting("cartpole/swingup", "DOMAIN/TASK, such as cheetah/run.")
        kwargs: dict[str, Any] = setting({}, "Arguments for the task, such as time_limit in seconds.")
        frame_skip: int = setting(1, "Control steps for which an action is held. Their rewards are summed.", low=1)
        pixels: bool = setting(False, "Show a camera's image in place of the state.")
        camera: int = setting(0, "The camera's number, for pixels and for videos.", low=-1)
        screen_size: int = setting(84, "Pixels along each side of the observed image.", low=4, high=480)

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        tasks = ["/".join(it) for it in _suite().ALL_TASKS]
        if settings.id not in tasks:
            hint = runner.suggest(settings.id, tasks, "env.id=") or " Write DOMAIN/TASK, as in env.id=cheetah/run"
            raise InputError(f"env.id={settings.id} is not in the Control Suite.{hint}")

    @classmethod
    def make_env(cls, settings: Any, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        arguments = {key: it for key, it in kwargs.items() if key != "render_mode"}
        with making(settings.id, False, arguments):
            # Some tasks draw their model as they are made, and every copy must have the same.
            task = _suite().load(*settings.id.split("/"), task_kwargs={"random": 0} | arguments)
        return with_time_limit(ControlTask(task, settings), settings.max_episode_steps)


def _suite() -> Any:
    # It tries to open a display as it is imported, and warns if there is none.
    with warnings.catch_warnings(action="ignore"):
        return runner.require("dm_control.suite", "dm-control")


class ControlTask(FromDmEnv):
    foreign = False

    def __init__(self, task: Any, settings: DmControl.Settings) -> None:
        super().__init__(task)
        self.settings, self.render_mode = settings, "rgb_array"
        fps = 1 / (task.control_timestep() * settings.frame_skip)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(fps)}
        if settings.camera >= task.physics.model.ncam:
            raise InputError(f"env.camera must be under {task.physics.model.ncam}, the cameras of {settings.id}.")
        if settings.pixels:
            self.observation_space = gym.spaces.Box(0, 255, (settings.screen_size, settings.screen_size, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._seen(super().reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.settings.frame_skip):
            state, reward, terminated, truncated, info = super().step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return self._seen(state), total, terminated, truncated, info

    def render(self) -> Any:
        return self._draw(240, 320)

    def _seen(self, state: Any) -> Any:
        return self._draw(*(self.settings.screen_size,) * 2) if self.settings.pixels else state

    def _draw(self, height: int, width: int) -> np.ndarray:
        try:
            return self.task.physics.render(height, width, self.settings.camera)
        except (RuntimeError, runner.require("mujoco", "dm-control").FatalError) as error:
            # dm_control prints a traceback as it frees the context that it could not finish.
            with contextlib.redirect_stderr(None):
                traceback.clear_frames(error.__traceback__)
            raise InputError(
                f"MuJoCo cannot draw here: {error}\nWith no display, set MUJOCO_GL=egl on a GPU, or install OSMesa and "
                "set MUJOCO_GL=osmesa."
            ) from None
