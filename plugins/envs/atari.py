"""Atari 2600 games, preprocessed as in Mnih et al. 2015, with the sticky actions of Machado et al. 2018."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, provisional, setting

from .gym import GymEnv, with_time_limit

_NOOP = 0


class Atari(GymEnv):
    """Any game of the Arcade Learning Environment. Returns are those of whole games, unclipped."""

    @dataclass
    class Settings(GymEnv.Settings):
        id: str = setting("ALE/Pong-v5", "An Atari id, such as ALE/Breakout-v5 or BreakoutNoFrameskip-v4.")
        frame_stack: int = setting(4)
        frame_skip: int = setting(4, "Frames for which an action is held.", low=1)
        noops: int = setting(30, "An episode begins with from 1 to this many idle frames.", low=1)
        sticky: float | None = setting(
            None, "The chance that a frame keeps the last action; the id's own if null.", low=0, high=1
        )
        screen_size: int = setting(84, "Pixels along each side of the grey image.", low=4, high=512)
        terminal_on_life_loss: bool = setting(True, "Updaters see a lost life as terminal. The game goes on.")

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        super().check(settings, config)
        _emulator_arguments(settings)

    @classmethod
    def env_extras(cls, settings: Any) -> Sequence[str]:
        return (provisional.LIFE_LOST,) if settings.terminal_on_life_loss else ()

    @classmethod
    def make_env(cls, settings: Any, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        own = (_emulator_arguments(settings) | kwargs).get("repeat_action_probability", 0.25)
        game = super().make_env(settings, kwargs | {"frameskip": 1, "repeat_action_probability": 0.0}).unwrapped
        screen = Screen(game, settings, own if settings.sticky is None else settings.sticky)
        return with_time_limit(screen, settings.max_episode_steps)


def _emulator_arguments(settings: Any) -> dict[str, Any]:
    """What the id is registered with."""
    runner.require("ale_py", "atari")
    runner.require("cv2", "atari")
    games = {name: spec for name, spec in gym.registry.items() if str(spec.entry_point).startswith("ale_py")}
    if settings.id not in games:
        raise InputError(f"env.id={settings.id} is not an Atari game.{runner.suggest(settings.id, games, 'env.id=')}")
    for key in settings.kwargs.keys() & {"frameskip", "obs_type", "continuous", "sound_obs"}:
        raise InputError(
            f"env.kwargs.{key} does not go with Atari's preprocessing, which has env.frame_skip and env.screen_size.\n"
            f"For the game without it, use: env=gym env.id=ale_py:{settings.id}"
        )
    return games[settings.id].kwargs


class Screen(gym.Env[np.ndarray, int]):
    """Drives the emulator of `game`.

    The emulator can be seeded only by loading the ROM again, and its saved state leaves out the action that is stuck.
    So it runs without randomness, each episode begins from one saved moment, and all chance is drawn here.
    """

    def __init__(self, game: Any, settings: Atari.Settings, sticky: float) -> None:
        self.game, self.ale, self.settings, self.sticky = game, game.ale, settings, sticky
        self.metadata, self.render_mode = game.metadata, game.render_mode
        self.action_space = game.action_space
        self.observation_space = gym.spaces.Box(0, 255, (settings.screen_size,) * 2, np.uint8)
        self._cv2 = runner.require("cv2", "atari")
        self._cv2.setNumThreads(1)
        self._frames = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self.ale.reset_game()
        self._beginning = self.ale.cloneState(include_rng=True)
        self._held = _NOOP

    def get_action_meanings(self) -> list[str]:
        return self.game.get_action_meanings()

    def get_keys_to_action(self) -> Any:
        return self.game.get_keys_to_action()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.ale.restoreState(self._beginning)
        self._held = _NOOP
        self._hold(_NOOP, int(self.np_random.integers(self.settings.noops)) + 1)
        return self._observe(), {"lives": self.ale.lives(), provisional.LIFE_LOST: False}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, lives = self.ale, self.ale.lives()
        reward = self._hold(action, self.settings.frame_skip)
        info = {"lives": ale.lives(), provisional.LIFE_LOST: ale.lives() < lives}
        return self._observe(), reward, ale.game_over(with_truncation=False), ale.game_truncated(), info

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def state_dict(self) -> dict[str, Any]:
        return {"emulator": self.ale.cloneState(include_rng=True).serialize(), "held": self._held}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ale.restoreState(type(self._beginning)(state["emulator"]))
        self._held = state["held"]

    def _hold(self, action: int, frames: int) -> float:
        """Play some frames, and keep the last two: many games draw a sprite only in every other frame."""
        self._frames.fill(0)
        reward = 0.0
        for frame, chance in enumerate(self.np_random.random(frames).tolist()):
            self._held = self._held if chance < self.sticky else int(action)
            reward += self.ale.act(self.game._action_set[self._held])
            over = self.ale.game_over()
            if over or frame >= frames - 2:
                self.ale.getScreenGrayscale(self._frames[frame % 2])
            if over:
                break
        return reward

    def _observe(self) -> np.ndarray:
        size = (self.settings.screen_size,) * 2
        return self._cv2.resize(np.maximum(*self._frames), size, interpolation=self._cv2.INTER_AREA)
