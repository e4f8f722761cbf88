"""ViZDoom's first-person scenarios (Kempka et al. 2016)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import InputError, setting

from .gym import LibraryEnv, with_time_limit
from .vizdoom_engine import Enclosure

#: How far an action may move an axis for which the scenario sets no limit: degrees of a turn, or units of speed.
_REACH = 10.0


class ViZDoom(LibraryEnv):
    """One of ViZDoom's scenarios, or your own."""

    libraries = ("vizdoom",)

    @dataclass
    class Settings(LibraryEnv.Settings):
        id: str = setting("basic", "A scenario, such as health_gathering, or the path of a .cfg file.")
        kwargs: dict[str, Any] = setting({}, "Keys of a .cfg file, in place of the scenario's, such as doom_skill.")
        frame_skip: int = setting(4, "Tics for which an action is held.", low=1)
        screen_size: int = setting(84, "Pixels along each side of the image.", low=4, high=512)
        grey: bool = setting(False, "Show one channel in place of three.")
        variables: bool = setting(False, "Show the scenario's game variables, such as health, beside the image.")
        buttons: int = setting(1, "How many buttons may be held at once. Each such set is one action.", low=1, high=4)

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        runner.require("cv2", "vizdoom")
        _configured(settings)

    @classmethod
    def depends_on(cls, settings: Any) -> Sequence[object]:
        """The engine reads the map itself, unseen."""
        game = _configured(settings)
        files = map(Path, filter(None, (game.get_doom_scenario_path(), game.get_doom_game_path())))
        own = [it.read_bytes() for it in files if it.is_file() and not it.is_relative_to(_scenarios().parent)]
        return [*super().depends_on(settings), *own]

    @classmethod
    def make_env(cls, settings: Any, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        return with_time_limit(Scenario(_configured(settings), settings), settings.max_episode_steps)


def _scenarios() -> Path:
    return Path(runner.require("vizdoom", "vizdoom").scenarios_path)


def _configured(settings: Any) -> Any:
    """A game that has not been started."""
    vizdoom, shipped = runner.require("vizdoom", "vizdoom"), {it.stem: it for it in _scenarios().glob("*.cfg")}
    file = shipped.get(settings.id, Path(settings.id))
    if not file.is_file():
        hint = runner.suggest(settings.id, shipped, "env.id=") or f" ViZDoom has: {', '.join(sorted(shipped))}"
        raise InputError(f"env.id={settings.id} is neither a scenario nor a .cfg file.{hint}")
    game = vizdoom.DoomGame()
    if not game.load_config(str(file.absolute())):
        raise InputError(f"ViZDoom does not understand every line of {file}. Mend those that it has named.")
    game.set_screen_resolution(_resolution(vizdoom, settings.screen_size))
    for key, value in settings.kwargs.items():
        if not game.set_config({key: value}):
            raise InputError(f"env.kwargs.{key}={value} is not a key and value of a ViZDoom .cfg file.")
    if not game.get_available_buttons():
        raise InputError(f"{file} lists no available_buttons, so an agent could do nothing.")
    game.set_screen_format(vizdoom.ScreenFormat.GRAY8 if settings.grey else vizdoom.ScreenFormat.RGB24)
    game.set_mode(vizdoom.Mode.PLAYER)
    game.set_window_visible(False)
    # The engine carries a weapon's sway from one episode into the next, so frames would depend on more than the seed.
    game.add_game_args("+movebob 0")
    for name in ("scenario", "game"):
        if (path := getattr(game, f"get_doom_{name}_path")()) and Path(path).is_file():
            getattr(game, f"set_doom_{name}_path")(str(Path(path).absolute()))
    return game


def _resolution(vizdoom: Any, side: int) -> Any:
    """The smallest that is no coarser than the image, as drawing takes most of a step."""
    height = next(it for it in (120, 240, 480, 600) if it >= side)
    return getattr(vizdoom.ScreenResolution, f"RES_{height * 4 // 3}X{height}")


class Scenario(gym.Env[Any, Any]):
    """The engine shows nothing once an episode is over, so the last view stands."""

    def __init__(self, game: Any, settings: ViZDoom.Settings) -> None:
        vizdoom, self._cv2 = runner.require("vizdoom", "vizdoom"), runner.require("cv2", "vizdoom")
        self._cv2.setNumThreads(1)
        self.game, self.settings, self.render_mode = game, settings, "rgb_array"
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": max(1, game.get_ticrate() // settings.frame_skip)}
        self.max_episode_steps = -(-game.get_episode_timeout() // settings.frame_skip)

        buttons = game.get_available_buttons()
        self._axes = [index for index, it in enumerate(buttons) if vizdoom.is_delta_button(it)]
        keys = [index for index in range(len(buttons)) if index not in self._axes]
        sets = [it for count in range(settings.buttons + 1) for it in itertools.combinations(keys, count)]
        self._presses = np.array([[float(index in it) for index in range(len(buttons))] for it in sets])
        self.action_space = gym.spaces.Discrete(len(sets))
        if self._axes:
            reach = np.array([game.get_button_max_value(buttons[it]) or _REACH for it in self._axes], np.float32)
            self.action_space = gym.spaces.Dict(buttons=self.action_space, axes=gym.spaces.Box(-reach, reach))

        shape = (settings.screen_size,) * 2 + (() if settings.grey else (3,))
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        if settings.variables:
            if not (count := game.get_available_game_variables_size()):
                raise InputError(f"env.variables=true, but {settings.id} lists no available_game_variables.")
            variables = gym.spaces.Box(-np.inf, np.inf, (count,), np.float64)
            self.observation_space = gym.spaces.Dict(screen=self.observation_space, variables=variables)

        self._state: Any = None
        self._enclosure = Enclosure(game.get_vizdoom_path() or vizdoom.exe_path)
        game.set_vizdoom_path(str(self._enclosure.program))
        try:
            game.init()
        except (vizdoom.FileDoesNotExistException, vizdoom.ViZDoomErrorException) as error:
            self._enclosure.close()
            raise InputError(f"ViZDoom cannot start env.id={settings.id}: {error}") from None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.game.set_seed(int(self.np_random.integers(1 << 32)))
        self.game.new_episode()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        game, controls = self.game, self._presses[action["buttons"] if self._axes else action].copy()
        if self._axes:
            controls[self._axes] = action["axes"]
        reward = game.make_action(controls, self.settings.frame_skip)
        over = game.is_episode_finished()
        truncated = over and game.is_episode_timeout_reached() and not game.is_player_dead()
        return self._observe(), reward, over and not truncated, truncated, {}

    def render(self) -> Any:
        screen = self._state.screen_buffer
        return np.dstack([screen] * 3) if self.settings.grey else screen

    def close(self) -> None:
        self.game.close()
        self._enclosure.close()

    def _observe(self) -> Any:
        self._state = state = self.game.get_state() or self._state
        size = (self.settings.screen_size,) * 2
        screen = self._cv2.resize(state.screen_buffer, size, interpolation=self._cv2.INTER_AREA)
        return {"screen": screen, "variables": state.game_variables} if self.settings.variables else screen
