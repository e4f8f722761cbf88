"""DeepMind Lab (Beattie et al. 2016), through its Python module `deepmind_lab`."""

import importlib
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, setting

from .gym import LibraryEnv, with_time_limit

_LOOK, _STRAFE, _MOVE = "LOOK_LEFT_RIGHT_PIXELS_PER_FRAME", "STRAFE_LEFT_RIGHT", "MOVE_BACK_FORWARD"
#: The nine of Espeholt et al. 2018.
_ACTIONS = [
    *({_MOVE: way} for way in (1, -1)),
    *({_STRAFE: way} for way in (-1, 1)),
    *({_LOOK: turn} for turn in (-20, 20)),
    *({_LOOK: turn, _MOVE: 1} for turn in (-20, 20)),
    {"FIRE": 1},
]


class DeepMindLab(LibraryEnv):
    """Any level of DeepMind Lab, which you build from its source."""

    libraries = ("deepmind_lab",)

    @dataclass
    class Settings(LibraryEnv.Settings):
        id: str = setting("seekavoid_arena_01", "A level, such as contributed/dmlab30/rooms_watermaze.")
        kwargs: dict[str, Any] = setting({}, "The level's config, such as fps or levelDirectory.")
        observations: list[str] = setting(["RGB_INTERLEAVED"], "What the agent sees. Several make a Dict.")
        actions: list[Any] = setting(_ACTIONS, "The choices, each with the values of the controls that it moves.")
        frame_skip: int = setting(4, "Frames for which an action is held.", low=1)
        screen_size: int = setting(84, "Pixels along each side of the image.", low=4, high=1024)
        renderer: Literal["software", "hardware"] = setting("software", "What draws the frames.")

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        _module()
        for key in ("observations", "actions"):
            if not getattr(settings, key):
                raise InputError(f"env.{key} is empty. Give at least one.")

    @classmethod
    def make_env(cls, settings: Any, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        given = {"width": settings.screen_size, "height": settings.screen_size} | settings.kwargs
        config = {key: str(it).lower() if isinstance(it, bool) else str(it) for key, it in given.items()}
        try:
            lab = _module().Lab(settings.id, list(settings.observations), config=config, renderer=settings.renderer)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"DeepMind Lab cannot open env.id={settings.id}: {error}") from None
        return with_time_limit(Level(lab, settings), settings.max_episode_steps)


def _module() -> Any:
    try:
        return importlib.import_module("deepmind_lab")
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed. DeepMind Lab has no wheel: build it from "
            "https://github.com/google-deepmind/lab, as python/pip_package/README.md there says."
        ) from None


class Level(gym.Env[Any, Any]):
    """Lab does not say why a level ended, so each end is terminal. It shows nothing then, so the last view stands."""

    def __init__(self, lab: Any, settings: DeepMindLab.Settings) -> None:
        self.lab, self.settings, self.render_mode = lab, settings, "rgb_array"
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": max(1, lab.fps() // settings.frame_skip)}
        specs = {it["name"]: it for it in lab.observation_spec()}
        spaces = {name: _space(specs[name]) for name in settings.observations}
        self.observation_space = gym.spaces.Dict(spaces) if len(spaces) > 1 else next(iter(spaces.values()))
        self._controls = np.array([_controls(it, lab.action_spec()) for it in settings.actions], np.intc)
        self.action_space = gym.spaces.Discrete(len(self._controls))
        self._view: dict[str, np.ndarray] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # Left to itself, Lab numbers episodes by how many this copy has played, which no replay could repeat.
        own = int(self.np_random.integers(2**31 - 1))
        self.lab.reset(episode=own, seed=own)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self.lab.step(self._controls[action], num_steps=self.settings.frame_skip)
        return self._observe(), reward, not self.lab.is_running(), False, {}

    def render(self) -> Any:
        return self._view.get("RGB_INTERLEAVED")

    def close(self) -> None:
        self.lab.close()

    def _observe(self) -> Any:
        if self.lab.is_running():
            self._view = {name: np.array(it) for name, it in self.lab.observations().items()}
        return self._view if len(self._view) > 1 else next(iter(self._view.values()))


def _space(spec: dict[str, Any]) -> gym.Space[Any]:
    if spec["dtype"] is str or not spec["shape"] or 0 in spec["shape"]:
        raise InputError(f"env.observations: {spec['name']} is text or has no fixed size. Leave it out.")
    low, high = (0, 255) if spec["dtype"] == np.uint8 else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, tuple(spec["shape"]), spec["dtype"])


def _controls(action: Any, specs: list[dict[str, Any]]) -> list[int]:
    known = {it["name"]: it for it in specs}
    if not isinstance(action, dict):
        raise InputError(f"env.actions: {action} names no control. Write each as {{{_MOVE}: 1}}")
    for name, value in action.items():
        if name not in known:
            raise InputError(f"env.actions: this level has no control {name}. It has {', '.join(known)}.")
        low, high = known[name]["min"], known[name]["max"]
        if type(value) is not int or not low <= value <= high:
            raise InputError(f"env.actions: {name} must be a whole number from {low} to {high}, and is {value}.")
    return [action.get(name, 0) for name in known]
