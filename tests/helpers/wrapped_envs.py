"""Envs and wrappers as users write them, each with returns that are known."""

import os
import signal
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.wrappers.utils import RunningMeanStd


class Pressure(gym.Env):
    """A gauge reads 500, give or take 5 to 15. Each of 4 steps pays 1 for saying whether it is high."""

    observation_space = gym.spaces.Box(0, 1000, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.time = 0

    def read(self):
        self.gauge = 500 + self.np_random.uniform(5, 15) * self.np_random.choice([-1, 1])
        return np.array([self.gauge], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.read(), {}

    def step(self, action):
        self.time, reward = self.time + 1, float(action == (self.gauge > 500))
        return self.read(), reward, self.time == 4, False, {}


class Wage(gym.Env):
    """Pays 7 a step, whatever is done, and counts its own steps. With no length it never ends."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=3):
        self.left = self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.ones(1, np.float32), 7.0, False, self.left == 0, {}


class Standardise(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = RunningMeanStd(shape=env.observation_space.shape)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def observation(self, observation):
        self.seen.update(observation[None])
        return ((observation - self.seen.mean) / np.sqrt(self.seen.var + 1e-8)).astype(np.float32)


class Sign(gym.RewardWrapper):
    def reward(self, reward):
        return np.sign(reward)


class PaidByTime(gym.RewardWrapper):
    def reward(self, reward):
        return self.unwrapped.left


class Twice(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)[1]
        observation, reward, *rest = self.env.step(action)
        return observation, first + reward, *rest


class Spared(gym.Wrapper):
    """Ends an episode for the learner after each step, as EpisodicLifeEnv does after each life."""

    def __init__(self, env):
        super().__init__(env)
        self.was_real_done = True

    def step(self, action):
        self.shown, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        return self.shown, reward, True, truncated, info

    def reset(self, **keywords):
        return self.env.reset(**keywords) if self.was_real_done else (self.shown, {})


class Logged(gym.ObservationWrapper):
    def observation(self, observation):
        with Path("seen.log").open("a") as log:
            print(observation[0], file=log)
        return observation


def as_in_cleanrl():
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(Pressure()))
    env = wrappers.TransformObservation(env, lambda it: np.clip(it, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda it: np.clip(it, -10, 10))


def normalised_batch(num_envs):
    batch = gym.vector.SyncVectorEnv([Pressure] * num_envs)
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(batch))


def batch_of_normalised(num_envs):
    return gym.vector.SyncVectorEnv([as_in_cleanrl] * num_envs)


def squashed():
    env = wrappers.NormalizeObservation(Pressure())
    return wrappers.TransformObservation(env, np.tanh, env.observation_space)


def scaled(env, factor):
    return wrappers.TransformReward(env, lambda reward: factor * reward)


class ResetsWithoutSeed(gym.Wrapper):
    def reset(self):
        return self.env.reset()


class ResetsWithoutInfo(gym.Wrapper):
    def reset(self, **keywords):
        return self.env.reset(**keywords)[0]


class TakesPairForObservation(gym.Wrapper):
    def reset(self, **keywords):
        return self.env.reset(**keywords) / 2


class StepsWithDone(gym.Wrapper):
    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        return observation, reward, done, info


class Camera(Wage):
    """Declares bytes of 6 by 5 in colour, and gives them in one of several ways."""

    observation_space = gym.spaces.Box(0, 255, (6, 5, 3), np.uint8)

    def __init__(self, way):
        super().__init__()
        self.way = way

    def shown(self):
        pixels = np.arange(90, dtype=np.uint8).reshape(6, 5, 3)
        return {
            "divided": pixels / 255,
            "black_and_white": (pixels > 40).astype(np.float32),
            "too_bright": pixels.astype(int) + 200,
            "channels_first": pixels.transpose(2, 0, 1),
            "sideways": pixels.transpose(1, 0, 2),
            "whole_floats": pixels.astype(float),
            "batch_of_one": pixels[None],
        }[self.way]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown(), {}

    def step(self, action):
        return self.shown(), *super().step(action)[1:]


class Connected(Pressure):
    """One to a process. A second takes the first one's place, and raises nothing."""

    holder = None

    def __init__(self):
        Connected.holder = self

    def step(self, action):
        assert Connected.holder is self, "the connection is closed"
        return super().step(action)

    def close(self):
        Connected.holder = None


class Licensed(Connected):
    def __init__(self):
        if Connected.holder is not None:
            raise OSError("the licence is in use")
        super().__init__()


class OneToAMachine(Wage):
    def __init__(self):
        super().__init__()
        Path("port").touch(exist_ok=False)

    def close(self):
        Path("port").unlink()


class Meddling(Pressure):
    """Changes the process when it is made, or in each step, and depends on finding it so."""

    def __init__(self, when):
        self.when = when
        if when == "made":
            self.meddle()

    def meddle(self):
        import torch

        if Path("assets").is_dir():
            os.chdir("assets")
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64)
        torch.set_num_threads(3)
        np.seterr(all="raise")
        warnings.simplefilter("error")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def step(self, action):
        if self.when == "step":
            self.meddle()
        assert (Path.cwd().name, sys.modules["torch"].ones(1).element_size()) == ("assets", 8)
        return super().step(action)


class Quits(Wage):
    def __init__(self, where):
        super().__init__()
        self.where, self.steps = where, 0
        self.leave("__init__")

    def leave(self, place):
        if place == self.where:
            sys.exit(0)

    def reset(self, *, seed=None, options=None):
        self.leave("reset" if self.steps > 5 else "")
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        self.leave("step" if self.steps > 5 else "")
        return super().step(action)

    def close(self):
        self.leave("close")
