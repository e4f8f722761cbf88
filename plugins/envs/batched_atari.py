"""ALE's vector env and EnvPool clip rewards and end episodes at lost lives in C++, which hides the game's own score.

They are made without either, and both are done here, for the updater alone.
"""

import contextlib
import functools
import sys
from typing import Any

import numpy as np

from runner import provisional

from .task_reward import with_values
from .wrappers import Wrapping, replaced


class WholeGames:
    """Wraps a batch that plays whole games unclipped, and steps with `step` or `recv`."""

    def __init__(self, batch: Any, clips: bool, by_life: bool) -> None:
        self._batch, self._clips, self._by_life = batch, clips, by_life
        self._lives = np.zeros(1)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_batch"], name) if "_batch" in vars(self) else object.__getattribute__(self, name)

    def reset(self, *arguments: Any) -> Any:
        observations, info = self._batch.reset(*arguments)
        self._lives = np.array(info["lives"])
        return observations, info

    def step(self, actions: Any) -> Any:
        return self._for_learning(*self._batch.step(actions))

    def recv(self) -> Any:
        return self._for_learning(*self._batch.recv())

    def _for_learning(self, observations: Any, rewards: Any, terminated: Any, truncated: Any, info: Any) -> Any:
        more = {provisional.TASK_REWARD: rewards.astype(float)} if self._clips else {}
        if self._by_life:
            more[provisional.LIFE_LOST], self._lives = info["lives"] < self._lives, np.array(info["lives"])
        rewards = rewards.clip(-1, 1) if self._clips else rewards
        return observations, rewards, terminated, truncated, with_values(info, more)


def whole_ale_games(wrapping: Wrapping) -> contextlib.AbstractContextManager[None]:
    """For any AtariVectorEnv that is made meanwhile. It keeps none of its arguments, so this is the only chance."""
    if (ale := sys.modules.get("ale_py")) is None or not hasattr(ale, "ALEVectorInterface"):
        return contextlib.nullcontext()
    return replaced(ale, "ALEVectorInterface", functools.partial(_emulators, ale.ALEVectorInterface, wrapping))


def clips_unseen(env: Any) -> bool:
    """Whether it is an AtariVectorEnv that was made as it is, because ALE was first imported in its making."""
    return type(getattr(getattr(env, "unwrapped", env), "ale", None)).__name__ == "ALEVectorInterface"


def _emulators(make: Any, wrapping: Wrapping, *, reward_clipping: bool, episodic_life: bool, **others: Any) -> Any:
    wrapping.time_limit = others["max_episode_steps"]
    wrapping.own_extras = (provisional.LIFE_LOST,) if episodic_life else ()
    return WholeGames(make(reward_clipping=False, episodic_life=False, **others), reward_clipping, episodic_life)
