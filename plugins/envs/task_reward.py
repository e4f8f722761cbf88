"""The task's own reward and episodes, beneath wrappers that change them only for learning's sake."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import vector

from runner import provisional

from .probing import Script, is_pure, is_users, layers, mentions_statistics, overrides, play, same

_NEVER_THE_TASKS = (gym.wrappers.NormalizeReward, gym.wrappers.ClipReward, vector.NormalizeReward, vector.ClipReward)
_OF_REWARDS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper)
_RECORDERS = (gym.wrappers.RecordEpisodeStatistics, vector.RecordEpisodeStatistics)
_SMALL, _LARGE = Script(0.5, 0.1, within=True, reward=1), Script(0.5, 0.1, within=True, reward=50)
#: Rewards to probe with. A logarithm or a root takes only the second.
_SIGNED, _POSITIVE = (-50.0, -1.0, 0.0, 1.0, 50.0), (0.0, 1.0, 50.0)


def report_own_reward(env: Any) -> None:
    """Put the reward from beneath the first wrapper that only rescales it into each step's `info`."""
    wrappers = layers(env)[-2::-1]
    recorded = next((index for index, it in enumerate(wrappers) if isinstance(it, _RECORDERS)), 0)
    for index, layer in enumerate(wrappers):
        if isinstance(layer, _NEVER_THE_TASKS) or _scales_by_the_past(layer) or (index >= recorded and _maps(layer)):
            # A wrapper between the two may take several steps for one.
            total: list[Any] = [0.0]
            layer.env.step = functools.partial(_adding, layer.env.step, total)
            env.step = functools.partial(_reporting, env.step, total)
            return


def play_whole_games(env: Any) -> bool:
    """Where a wrapper ends an episode at each lost life, as EpisodicLifeEnv does, only the updater sees that end."""
    found = [layer for layer in layers(env)[:-1] if "was_real_done" in vars(layer)]
    for layer in found:
        layer.step, layer.reset = functools.partial(_going_on, layer), functools.partial(_restarting, layer)
    return bool(found)


def with_values(info: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A step's `info` with more values, also for the copies of a vector env that were reset in it."""
    final = {"final_info": {**values, **info.get("final_info", {})}} if "final_obs" in info else {}
    return {**values, **info, **final}


def _maps(layer: Any) -> bool:
    """Whether it is a reward wrapper that goes by the reward alone, keeps more as better, and keeps 0 at 0.

    One that looks at the env, adds a constant, sets a threshold or turns the reward round defines the task.
    """
    if not isinstance(layer, _OF_REWARDS) or overrides(layer, "step") or not is_pure(getattr(layer, "func", None)):
        return False
    for rewards in (_SIGNED, _POSITIVE):
        plays = [play(layer, _SMALL._replace(reward=it)) for it in rewards]
        given = [it.reward.max() if it else np.nan for it in plays]
        if not np.isnan(given).any():
            return bool(given == sorted(given) and given[-3] == 0 < given[-2])
    return False


def _scales_by_the_past(layer: Any) -> bool:
    """Whether it is the user's own NormalizeReward."""
    if not (is_users(layer) and mentions_statistics(layer)):
        return False
    plays = [play(layer, earlier, _SMALL) for earlier in (_SMALL, _SMALL, _LARGE)]
    rewards = [[it.reward] for it in plays if it]
    return len(rewards) == 3 and same(rewards[0], rewards[1]) and not same(rewards[0], rewards[2])


def _adding(step: Callable[[Any], Any], total: list[Any], action: Any) -> Any:
    # Read first, as an env's step may call itself.
    before, result = total[0], step(action)
    # A batched simulator's own arrays may be on a GPU.
    total[0] = before + (result[1] if getattr(result[1], "ndim", 0) else np.asarray(result[1], float))
    return result


def _reporting(step: Callable[[Any], Any], total: list[Any], action: Any) -> Any:
    total[0] = 0.0
    *result, info = step(action)
    # Where the task gives several objectives, or no number, the wrappers make its reward.
    if np.shape(result[2]) and np.shape(total[0]) == np.shape(result[2]):
        return *result, with_values(info, {provisional.TASK_REWARD: total[0]})
    if np.size(own := np.asarray(total[0], float)) != np.size(result[2]) or not np.isfinite(own).all():
        return *result, info
    return *result, with_values(info, {provisional.TASK_REWARD: own.reshape(np.shape(result[2])).tolist()})


def _going_on(layer: Any, action: Any) -> Any:
    observation, reward, terminated, truncated, info = type(layer).step(layer, action)
    lost = bool(terminated and not layer.was_real_done)
    return observation, reward, terminated and not lost, truncated, {**info, provisional.LIFE_LOST: lost}


def _restarting(layer: Any, **keywords: Any) -> Any:
    layer.was_real_done = True
    return type(layer).reset(layer, **keywords)
