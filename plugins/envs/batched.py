"""Envs that step all their copies in one call: Gymnasium's vector envs, and EnvPool (Weng et al. 2022)."""

import copy
import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym

import runner
from runner import InputError, provisional, setting

from .batched_atari import WholeGames, clips_unseen, whole_ale_games
from .batched_info import with_info_by_key, with_masks_in_info
from .gym import call, making, own_code, registered_name
from .simulators import gym_task
from .single_copy import SingleCopy, autoreset_mode
from .wrappers import Wrapping


class BatchedEnv(runner.Env):
    """A subclass supplies `make_batch`. Training has one batch of all copies, and so has each evaluation."""

    @dataclass
    class Settings(runner.Env.Settings):
        id: str = setting("", "The task.")
        kwargs: dict[str, Any] = setting({}, "Arguments for the env.")
        replay_limit: int | None = setting(
            None, "The most steps that a resume replays; null allows 1 GB of actions.", low=0, identity=False
        )

    steps_subsets = False

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        name = config.part("env").name
        if not settings.id:
            raise InputError(f"env={name} needs env.id, such as env.id=CartPole-v1")
        if settings.workers:
            raise InputError(f"env.workers does not apply to env={name}, which steps its own copies. Leave it at 0.")
        if "num_envs" in settings.kwargs:
            raise InputError("env.kwargs.num_envs is set by Runner, from env.copies. Leave it out.")
        if any(coach.declared("lessons") for coach in config.parts("coach")):
            raise InputError(
                f"A curriculum sets parameters for each episode, and env={name} resets itself. Use env=gym."
            )

    @classmethod
    def make_batch(cls, settings: Any, copies: int, kwargs: dict[str, Any]) -> Any:
        """A `gymnasium.vector.VectorEnv`."""
        raise NotImplementedError

    @classmethod
    def make_game(cls, settings: Any, render_mode: str | None = None) -> runner.Game:
        kwargs = settings.kwargs | ({"render_mode": render_mode} if render_mode else {})
        env, wrapping = cls._adapted_batch(settings, 1, kwargs)
        return wrapping.describe(SingleCopy(env))

    @classmethod
    def _adapted_batch(cls, settings: Any, copies: int, kwargs: dict[str, Any]) -> tuple[Any, Wrapping]:
        wrapping, had_ale = Wrapping(), "ale_py" in sys.modules
        with wrapping.adapting_copies(), whole_ale_games(wrapping):
            env = cls.make_batch(settings, copies, copy.deepcopy(kwargs))
        if not had_ale and clips_unseen(env):
            env.close()
            return cls._adapted_batch(settings, copies, kwargs)
        wrapping.own_extras += getattr(env, "own_extras", ())
        return with_masks_in_info(wrapping.adapt(with_info_by_key(env))), wrapping

    def __init__(self, settings: Any, context: runner.Context, copies: int | None = None, workers: Any = None) -> None:
        if copies is None and workers:
            raise InputError("A batched env cannot be moved to workers.")
        super().__init__(settings, context, copies, workers)

    def open(self, workers: int) -> Any:
        if workers:
            return super().open(workers)
        settings, context = self.settings, self.context
        make = functools.partial(self._adapted_batch, settings, self.copies, settings.kwargs)
        factory = provisional.EnvFactory(make, context.agent_normalises)
        with provisional.EnvGlobals(0, with_torch=True).making(context.streams.seed("make"), context.early_seeds):
            env, wrapping = factory()
        spaces = runner.Spaces(env.single_observation_space, env.single_action_space, settings.frame_stack)
        spaces.normalised, extras = wrapping.normalised, (*self.wanted_extras(), *wrapping.own_extras)
        own_code = bool(self.user_code(settings))
        batch = provisional.ResumableBatch(env, context.streams, context.note, own_code, settings.replay_limit)
        facts = (autoreset_mode(env), settings.masks, extras, wrapping.time_limit)
        return provisional.VectorCopies(factory.guarded(batch), context, spaces, *facts)


class Vector(BatchedEnv):
    """A Gymnasium vector env, in any autoreset mode."""

    @dataclass
    class Settings(BatchedEnv.Settings):
        id: str = setting("", "A Gymnasium id, module:Id, or path/to/file.py:ClassOrFunction, called with num_envs.")
        mode: Literal["auto", "sync", "async"] = setting("auto", "For an id: auto takes its own vector env, if any.")
        autoreset: Literal["next_step", "same_step", "disabled"] = setting("next_step", "For sync and async.")

    @classmethod
    def user_code(cls, settings: Any) -> Sequence[str]:
        return own_code(settings.id)

    @classmethod
    def depends_on(cls, settings: Any) -> Sequence[object]:
        return gym_task(settings.id, bool(cls.user_code(settings)))

    @classmethod
    def make_batch(cls, settings: Any, copies: int, kwargs: dict[str, Any]) -> Any:
        if (name := registered_name(settings.id)) is None:
            env = call(provisional.import_env_code(settings.id), "env.kwargs with num_envs", num_envs=copies, **kwargs)
            if not isinstance(env, gym.vector.VectorEnv) or env.num_envs != copies:
                raise InputError(
                    f"{settings.id} must give a gymnasium.vector.VectorEnv of num_envs={copies} copies, not {env}.\n"
                    "For an env of one copy, use env=gym."
                )
            return env
        with making(settings.id, bool(own_code(settings.id)), settings.kwargs):
            if settings.mode == "auto" and settings.autoreset == "next_step" and gym.spec(name).vector_entry_point:
                return gym.make_vec(name, copies, "vector_entry_point", **kwargs)

            def make() -> gym.Env[Any, Any]:
                # make_vec would hand the same nested arguments to every copy.
                env = gym.make(name, **copy.deepcopy(kwargs))
                return _with_copied_observations(env) if settings.autoreset == "same_step" else env

            batch = gym.vector.AsyncVectorEnv if settings.mode == "async" and copies > 1 else gym.vector.SyncVectorEnv
            return batch([make] * copies, autoreset_mode=gym.vector.AutoresetMode[settings.autoreset.upper()])


class EnvPool(BatchedEnv):
    """A task of EnvPool, which steps its copies in C++."""

    @dataclass
    class Settings(BatchedEnv.Settings):
        threads: int = setting(1, "Threads that step the copies.", low=1, high=1024, identity=False)

    @classmethod
    def check(cls, settings: Any, config: runner.Config) -> None:
        super().check(settings, config)
        known = runner.require("envpool", "envpool").list_all_envs()
        if settings.id not in known:
            raise InputError(f"env.id={settings.id} is not in EnvPool.{runner.suggest(settings.id, known, 'env.id=')}")
        for key in settings.kwargs.keys() & {"batch_size", "num_threads", "seed"}:
            raise InputError(f"env.kwargs.{key} is set by Runner, from env.copies, env.threads and seed. Leave it out.")

    @classmethod
    def depends_on(cls, settings: Any) -> Sequence[object]:
        return ["envpool"]

    @classmethod
    def make_batch(cls, settings: Any, copies: int, kwargs: dict[str, Any]) -> Any:
        make = runner.require("envpool", "envpool").make_gymnasium
        threads = min(settings.threads, copies)
        with making(settings.id, users_own=False, kwargs=settings.kwargs):
            pool = functools.partial(make, settings.id, num_envs=copies, num_threads=threads, **kwargs)
            clips, by_life = bool(kwargs.get("reward_clip")), bool(kwargs.get("episodic_life"))
            if not (clips or by_life):
                return _Reseeded(pool)
            whole = {key: False for key in ("reward_clip", "episodic_life") if key in kwargs}
            extras = (provisional.LIFE_LOST,) if by_life else ()
            return _Reseeded(lambda **seed: WholeGames(pool(**whole, **seed), clips, by_life), extras)


class _Reseeded:
    """EnvPool takes a seed only when a pool is made, so seeding makes a new one."""

    def __init__(self, make: Callable[..., Any], own_extras: tuple[str, ...] = ()) -> None:
        self._make, self.own_extras = make, own_extras
        with warnings.catch_warnings(action="ignore"):
            self._pool = make()
            self.single_observation_space = self._pool.single_observation_space
            self.single_action_space = self._pool.single_action_space
        self.num_envs, self.metadata = self._pool.num_envs, self._pool.metadata
        self.max_episode_steps = self._pool.config["max_episode_steps"]
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, self.num_envs)

    def reset(self, seed: int) -> Any:
        self._pool.close()
        with warnings.catch_warnings(action="ignore"):
            self._pool = self._make(seed=seed % 2**30)
            # It casts its spaces, with a warning, when each is first read.
            _ = self._pool.observation_space, self._pool.action_space
            return self._pool.reset()

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def render(self) -> Any:
        return self._pool.render()

    def close(self) -> None:
        self._pool.close()


def _with_copied_observations(env: gym.Env[Any, Any]) -> gym.Wrapper[Any, Any, Any, Any]:
    """Gymnasium keeps `final_obs` without copying it, so an env that reuses its array would lose it in the reset."""
    return gym.wrappers.TransformObservation(env, copy.deepcopy, env.observation_space)
