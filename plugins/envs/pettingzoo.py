"""PettingZoo envs (Terry et al. 2021), parallel and turn-based: a registered id, a module, or the user's own file."""

import contextlib
import importlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

import runner
from runner import InputError, provisional, setting

from .gym import call, making
from .pettingzoo_game import ParallelGame, TurnGame
from .time_limits import time_limit

_LIBRARIES = ("pettingzoo", "mpe2", "runner_plugins")


class PettingZooEnv(runner.Env):
    """Any PettingZoo env, parallel or turn-based. Players of one behaviour share a policy and a learner."""

    @dataclass
    class Settings(runner.Env.Settings):
        id: str = setting("", "A PettingZoo id, a module, module:name, or path/to/file.py:ClassOrFunction.")
        kwargs: dict[str, Any] = setting({}, "Arguments for the env.")
        max_episode_steps: int | None = setting(None, "A time limit, in moves if the game is turn-based.", low=1)
        api: Literal["auto", "parallel", "turns"] = setting(
            "auto", "Which form of an id to use; auto is parallel first."
        )
        behaviours: dict[str, str] = setting({}, "A player's behaviour, by its name or a pattern such as red_*.")
        teams: dict[str, str] = setting({}, "A player's team, by its name or a pattern.")

    many_players = True

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.id:
            raise InputError("env=pettingzoo needs env.id, such as env.id=tictactoe_v3 or env.id=my_game.py:MyGame")

    @classmethod
    def user_code(cls, settings: Settings) -> Sequence[str]:
        point: Any = settings.id
        if not _names_code(point):
            point = _spec(settings).entry_point
        name = point if isinstance(point, str) else f"{point.__module__}:"
        return [] if name.partition(":")[0].partition(".")[0] in _LIBRARIES and ".py:" not in name else [name]

    @classmethod
    def depends_on(cls, settings: Settings) -> Sequence[object]:
        if _names_code(settings.id):
            return ["pettingzoo", *(it for it in _LIBRARIES if settings.id.startswith((f"{it}.", f"{it}:")))]
        # An id without its version means the newest.
        spec = _spec(settings)
        libraries = [it for it in _LIBRARIES if it in str(getattr(spec.entry_point, "__module__", spec.entry_point))]
        return ["pettingzoo", *libraries, (spec.id, spec.entry_point, spec.kwargs)]

    @classmethod
    def make_game(cls, settings: Settings, render_mode: str | None = None) -> runner.Game:
        zoo = runner.require("pettingzoo", "pettingzoo")
        kwargs = settings.kwargs | ({"render_mode": render_mode} if render_mode else {})
        with making(settings.id, bool(cls.user_code(settings)), settings.kwargs), warnings.catch_warnings():
            # Each of PettingZoo's own modules asks to be made through its registry instead.
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            env = call(_factory(settings) if _names_code(settings.id) else _spec(settings).make, "env.kwargs", **kwargs)
        if isinstance(env, zoo.ParallelEnv | zoo.AECEnv):
            at_once = isinstance(env, zoo.ParallelEnv)
            game = ParallelGame(env, settings) if at_once else TurnGame(env, settings)
            # A turn-based game may count rounds, in which every player moves.
            moves = 1 if at_once else len(getattr(env, "possible_agents", ())) or 1
            game.time_limit = settings.max_episode_steps or moves * time_limit([env.unwrapped])
            return game
        raise InputError(
            f"{settings.id} gives a {type(env).__name__}. It must give a pettingzoo.ParallelEnv or pettingzoo.AECEnv."
        )


def _names_code(env_id: str) -> bool:
    return ":" in env_id or "." in env_id


def _factory(settings: PettingZooEnv.Settings) -> Any:
    """A class or function, or a module's `parallel_env` or `env`."""
    where, _, name = settings.id.rpartition(":")
    if settings.id.endswith(".py"):
        raise InputError(f"env.id={settings.id} must name a class or function in the file: {settings.id}:Name")
    if where and not where.endswith(".py"):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(f"{where}.{name}")
    if where:
        found = provisional.import_env_code(settings.id)
    else:
        found = importlib.import_module(provisional.import_env_code(f"{name}:__name__"))
    if not isinstance(found, ModuleType):
        return found
    names = {"auto": ("parallel_env", "env"), "parallel": ("parallel_env",), "turns": ("env",)}[settings.api]
    factory = next((getattr(found, it) for it in names if hasattr(found, it)), None)
    if factory is None:
        raise InputError(f"env.id={settings.id} is a module without {' or '.join(names)}.")
    return factory


def _spec(settings: PettingZooEnv.Settings) -> Any:
    """The registered env that an id means, with or without its family and its version."""
    zoo = runner.require("pettingzoo", "pettingzoo")
    parallel, turns = zoo.parallel_registry, zoo.aec_registry
    registries = {"auto": (turns, parallel), "parallel": (parallel,), "turns": (turns,)}[settings.api]

    def by_name() -> dict[str, Any]:
        specs = sorted((it for registry in registries for it in registry.values()), key=lambda it: it.version or 0)
        names = ((it, (it.id, it.id.rpartition("/")[2], it.name, f"{it.namespace}/{it.name}")) for it in specs)
        return {name.lower().replace("-v", "_v"): spec for spec, spellings in names for name in spellings}

    wanted = settings.id.lower().replace("-v", "_v")
    if wanted not in by_name():
        # It registers its envs when it is imported.
        runner.require("mpe2", "pettingzoo")
    if wanted not in (specs := by_name()):
        form = "" if settings.api == "auto" else f" with env.api={settings.api}"
        raise InputError(f"env.id={settings.id} is not a PettingZoo id{form}.{runner.suggest(wanted, specs)}")
    return specs[wanted]
