"""Gymnasium envs: a registered id, or a class or function in the user's own file."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

import runner
from runner import InputError, provisional, setting

from .dm_env import FromDmEnv, is_dm_env
from .gym_game import LIBRARIES, GymGame
from .probing import layers
from .simulators import gym_task
from .wrappers import Wrapping

_OF_MAKE = ("id", "max_episode_steps", "disable_env_checker")
#: How the ids of a family begin, or their entry points, with the module that it needs and the extra that has it.
_FAMILIES = {
    ("ALE/", "ale_py:"): ("ale_py", "atari"),
    ("MiniGrid-", "BabyAI-", "minigrid:"): ("minigrid", "minigrid"),
    ("gymnasium.envs.box2d",): ("Box2D", "box2d"),
    ("gymnasium.envs.mujoco",): ("mujoco", "mujoco"),
}

# An id stays the same when its class moves, and so do the runs that name it.
gym.register("runner/BitFlip-v0", f"{__package__}.bit_flip:BitFlip")


class GymEnv(runner.Env):
    """Any Gymnasium env."""

    @dataclass
    class Settings(runner.Env.Settings):
        id: str = setting("", "A Gymnasium id, module:Id, or path/to/file.py:ClassOrFunction.")
        kwargs: dict[str, Any] = setting({}, "Arguments for the env.")
        max_episode_steps: int | None = setting(None, "A time limit, in place of the env's own.", low=1)
        wrappers: list[Any] = setting([], "Wrappers, innermost first: a name, or {name: ..., ARGUMENT: ...}.")

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.id:
            raise InputError(
                f"env={config.part('env').name} needs env.id, such as env.id=CartPole-v1 or env.id=my_env.py:MyEnv"
            )

    @classmethod
    def user_code(cls, settings: Settings) -> Sequence[str]:
        return own_code(settings.id, *(_wrapper(it)[0] for it in settings.wrappers))

    @classmethod
    def depends_on(cls, settings: Settings) -> Sequence[object]:
        return gym_task(settings.id, bool(cls.user_code(settings)))

    @classmethod
    def make_game(cls, settings: Settings, render_mode: str | None = None) -> runner.Game:
        try:
            env = cls.make_env(settings, settings.kwargs | ({"render_mode": render_mode} if render_mode else {}))
        except InputError as error:
            if not render_mode or "'render_mode'" not in str(error):
                raise
            raise InputError(
                f"{settings.id} draws no pictures. Give it an argument render_mode, and a render that returns an array."
            ) from None
        for name, arguments in map(_wrapper, settings.wrappers):
            env = _wrapped(env, name, arguments)
        wrapping = Wrapping()
        return wrapping.describe(GymGame(wrapping.adapt(env), own_code=bool(cls.user_code(settings))))

    @classmethod
    def make_env(cls, settings: Settings, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        if (name := registered_name(settings.id)) is None:
            _refuse_none_as_text(factory := provisional.import_env_code(settings.id), kwargs)
            env = call(factory, "env.kwargs", **kwargs)
            env = FromDmEnv(env) if is_dm_env(env) else env
            if not isinstance(env, gym.Env):
                raise InputError(
                    f"{settings.id} gives a {type(env).__name__}. It must give a gymnasium.Env or a dm_env.Environment."
                )
            return with_time_limit(env, settings.max_episode_steps)
        if key := next((it for it in _OF_MAKE if it in kwargs), None):
            own = "" if key == "disable_env_checker" else f" Use env.{key}."
            raise InputError(f"env.kwargs.{key} would go to gymnasium.make, and not to the env.{own}")
        with making(settings.id, bool(own_code(settings.id)), settings.kwargs):
            if "none" in kwargs.values():
                point: Any = gym.spec(name).entry_point
                _refuse_none_as_text(load_env_creator(point) if isinstance(point, str) else point, kwargs)
            return gym.make(name, max_episode_steps=settings.max_episode_steps, disable_env_checker=True, **kwargs)


class LibraryEnv(GymEnv):
    """Tasks of a simulator that has ids of its own. A subclass implements `make_env`."""

    libraries: ClassVar[tuple[str, ...]]

    @classmethod
    def user_code(cls, settings: Any) -> Sequence[str]:
        return own_code("", *(_wrapper(it)[0] for it in settings.wrappers))

    @classmethod
    def depends_on(cls, settings: Any) -> Sequence[object]:
        return ["gymnasium", *cls.libraries]


def _refuse_none_as_text(factory: Any, kwargs: Mapping[str, Any]) -> None:
    """The text `none` is true, and is not None. It is taken where the argument's default or type says text."""
    for key in (key for key, value in kwargs.items() if value == "none"):
        if (parameter := inspect.signature(factory).parameters.get(key)) is None:
            continue
        unset = parameter.default is None and parameter.annotation is not parameter.empty
        if isinstance(parameter.default, int | float) or (
            unset and not re.search("str|Literal|Any", str(parameter.annotation))
        ):
            raise InputError(
                f"env.kwargs.{key} is the text none, and the env takes no text there. Write null or false."
            )


def registered_name(env_id: str) -> str | None:
    """The name in Gymnasium's registry, having imported what registers it. None for a class or a function."""
    where, _, name = env_id.rpartition(":")
    if where and "-v" not in name:
        return None
    if name not in gym.registry:
        _require_family(env_id)
    if where:
        provisional.import_env_code(f"{where}:__name__")
    return name


@contextlib.contextmanager
def making(env_id: str, users_own: bool, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Name what is wrong in the config when an env cannot be made. A crash in the user's own code stays a crash."""
    try:
        yield
    except InputError:
        raise
    except (gym.error.Error, ImportError) as error:
        _require_family(env_id)
        if isinstance(error, ModuleNotFoundError) and error.name:
            raise InputError(f"env.id={env_id} needs the package {error.name}, which is not installed.") from None
        if users_own and isinstance(error, ImportError):
            raise
        raise InputError(f"env.id={env_id}: {error}") from None
    except Exception as error:
        misfit = isinstance(error, TypeError) and re.search(r"unexpected keyword|required \S+ argument", str(error))
        # Libraries check their arguments with assertions and look-ups, so any exception may mean a bad one.
        if misfit or (kwargs and not users_own):
            raise InputError(f"env.kwargs does not fit {env_id}: {type(error).__name__}: {error}") from None
        if isinstance(error, TypeError) and "gymnasium.Env" in str(error):
            raise InputError(f"env.id={env_id}: {error}") from None
        raise


def _require_family(env_id: str) -> None:
    entry_point = str(getattr(gym.registry.get(env_id), "entry_point", ""))
    for starts, (module, extra) in _FAMILIES.items():
        if env_id.startswith(starts) or entry_point.startswith(starts):
            runner.require(module, extra)


def own_code(env_id: str, *others: str) -> list[str]:
    """Those of these names that lead to the user's code, with the entry points that `env_id` is registered with."""
    name = registered_name(env_id)
    spec = gym.registry.get(name) if name else None
    if name and spec is None and (versions := [it for it in gym.registry if it.rpartition("-v")[0] == name]):
        # Gymnasium would take the latest, so an upgrade would change the task and not the run's identity.
        raise InputError(f"env.id={env_id} needs its version: env.id={max(versions, key=lambda it: (len(it), it))}")
    points: list[Any] = [env_id, *others]
    if spec is not None:
        points += [spec.entry_point, spec.vector_entry_point, *(it.entry_point for it in spec.additional_wrappers)]
    names = [it if isinstance(it, str) else f"{getattr(it, '__module__', 'builtins')}:" for it in points if it]
    return [it for it in names if ":" in it and it.partition(":")[0].partition(".")[0] not in LIBRARIES]


def call(function: Any, key: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the user's function. Arguments that do not fit are a mistake in `key`; a crash inside it is their own."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(f"{key} does not fit {getattr(function, '__name__', function)}: {error}.") from None
    return function(*arguments, **keywords)


def with_time_limit(env: gym.Env[Any, Any], steps: int | None) -> gym.Env[Any, Any]:
    limits = [layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    for limit in limits if steps else ():
        limit._max_episode_steps = steps  # type: ignore[assignment]
    return gym.wrappers.TimeLimit(env, steps) if steps and not limits else env


def _wrapped(env: gym.Env[Any, Any], name: str, arguments: dict[str, Any]) -> Any:
    if ":" in name:
        return call(provisional.import_env_code(name), "env.wrappers", env, **arguments)
    known = [it for it in gym.wrappers.__all__ if it[0].isupper()]
    if name not in known:
        hint = runner.suggest(name, known) or " Name your own as file.py:Class."
        raise InputError(f"env.wrappers: Gymnasium has no {name}.{hint}")
    try:
        return call(getattr(gym.wrappers, name), "env.wrappers", env, **arguments)
    except (TypeError, ValueError, AssertionError, AttributeError, gym.error.Error) as error:
        raise InputError(f"env.wrappers: {name} does not fit this env or its arguments: {error}") from None


def _wrapper(entry: Any) -> tuple[str, dict[str, Any]]:
    arguments = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    if not isinstance(arguments.get("name"), str):
        raise InputError(f"env.wrappers: {entry} has no name. Write {{name: TimeLimit, max_episode_steps: 100}}")
    return arguments.pop("name"), arguments
