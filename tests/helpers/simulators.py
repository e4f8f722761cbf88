"""Batched simulators whose every row is known, in NumPy, torch or JAX, and a stand-in for a GPU."""

import contextlib
import sys
from collections import Counter

import filelock
import gymnasium as gym
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

LIBRARIES = {"numpy": "numpy", "torch": "torch", "jax": "jax.numpy"}
#: The simulators that are open.
OPEN = []
ENGINE = {}


def length_of(copy, episode):
    return 1 + (copy + episode) % 4


class Clocks(gym.vector.VectorEnv):
    """A copy sees its index, its episode and the time, and earns the time plus its action. Odd episodes time out.

    Except in JAX it writes every result into the same arrays. A step that only resets gives nonsense.
    """

    reports = False

    def __init__(self, num_envs, library="numpy", mode="next_step", device="cpu", real=False, fault=None, alone=None):
        if alone == "machine":
            self.lock = filelock.FileLock("simulator.lock", timeout=0)
            self.lock.acquire()
        if alone and OPEN:
            raise RuntimeError("only one simulator can exist")
        if library == "jax":
            import jax.numpy  # noqa: F401
        OPEN.extend([self] * bool(alone))
        self.num_envs, self.library, self.fault = num_envs, library, fault
        self.place = {"device": device} if library == "torch" else {}
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode[mode.upper()]}
        self.mode, self.single_observation_space = mode, gym.spaces.Box(0, 1e6, (3,))
        self.single_action_space = gym.spaces.Box(0, 1, (1,)) if real else gym.spaces.Discrete(2)
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)
        self.index = self.xp.arange(num_envs, **self.place)
        self.screen = self.xp.zeros((num_envs, 3), dtype=self.xp.float32, **self.place)

    @property
    def xp(self):
        return sys.modules[LIBRARIES[self.library]]

    def reset(self, *, seed=None, options=None):
        if options:
            assert type(options["reset_mask"]) is type(self.index)
            self._restart(options["reset_mask"])
        else:
            self.episode, self.time, self.over = self.index * 0, self.index * 0, self.index < 0
        return self._show(), {}

    def step(self, actions):
        assert type(actions) is type(self.index) and actions.shape == self.action_space.shape
        xp, resetting = self.xp, self.over
        self.time = self.time + 1
        reward = xp.where(resetting, -99.0, self.time + actions.reshape(-1) * 1.0)
        self.over = ~resetting & (self.time == length_of(self.index, self.episode))
        ended, timed_out, info = self.over, self.episode % 2 == 1, {}
        info |= {"time": self.time + 0, "is_success": ~timed_out} if self.reports else {}
        if self.mode == "same_step":
            info["final_obs"] = self._show() + 0
        if self.mode != "disabled":
            self._restart(ended if self.mode == "same_step" else resetting)
        observation = self._show()
        if self.fault:
            wrong = (self.index == 2) & (self.episode == 1) & (self.time == 3)
            reward = xp.where(wrong & (self.fault == "reward"), np.nan, reward)
            observation = xp.where((wrong & (self.fault == "observation"))[:, None], np.inf, observation)
        return observation, reward, ended & ~timed_out, ended & timed_out, info

    def close_extras(self):
        if self in OPEN:
            OPEN.remove(self)
        if hasattr(self, "lock"):
            self.lock.release()

    def _restart(self, which):
        self.episode, self.time = self.episode + which, self.xp.where(which, 0, self.time)
        self.over = self.over & ~which

    def _show(self):
        seen = self.xp.stack([self.index, self.episode, self.time], 1)
        if self.library == "jax":
            return seen * 1.0
        self.screen[...] = seen
        return self.screen


class Reporting(Clocks):
    reports = True


class Saving(Clocks):
    def state_dict(self):
        return {key: getattr(self, key) for key in ("episode", "time", "over")}

    def load_state_dict(self, state):
        vars(self).update(state)


class Singleton(Clocks):
    """Its time is in the module, as that of a library's one simulator is."""

    time = property(lambda self: ENGINE["time"], lambda self, time: ENGINE.update(time=time))


def clipped(num_envs, **others):
    return gym.wrappers.vector.TransformReward(Clocks(num_envs, **others), lambda reward: reward.clip(0, 1))


class Masking(Clocks):
    def action_masks(self):
        return np.tile([False, True], (self.num_envs, 1))


def wrapped(num_envs, outermost, **others):
    wrappers = gym.wrappers.vector
    env = wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(Masking(num_envs, **others)))
    return getattr(wrappers, outermost)(env)


def saving_inside(num_envs, **others):
    return gym.wrappers.vector.NormalizeReward(Saving(num_envs, **others))


class Pictures(Clocks):
    """The same as an image with its channels last, or with a Discrete and a mask that allows only the action 1."""

    def __init__(self, num_envs, parts=("image",), **others):
        super().__init__(num_envs, **others)
        spaces = {"image": gym.spaces.Box(0, 255, (4, 5, 3), np.uint8), "time": gym.spaces.Discrete(6, start=-1)}
        spaces["action_mask"] = gym.spaces.MultiBinary(2)
        self.single_observation_space = gym.spaces.Dict({key: spaces[key] for key in parts})

    def reset(self, **arguments):
        observation, info = super().reset(**arguments)
        return self._drawn(observation), info

    def step(self, actions):
        observation, *outcome, info = super().step(actions)
        return self._drawn(observation), *outcome, {key: self._drawn(it) for key, it in info.items()}

    def _drawn(self, seen):
        xp = self.xp
        image = xp.asarray(seen[:, None, None] + xp.zeros((4, 5, 1), **self.place), dtype=xp.uint8)
        mask = xp.stack([self.index < 0, self.index >= 0], 1)
        parts = {"image": image, "time": xp.asarray(seen[:, 2], dtype=xp.int32), "action_mask": mask}
        return {key: parts[key] for key in self.single_observation_space}


class Transfers(TorchFunctionMode):
    """Makes CPU tensors pass for a GPU's, and counts by size the values that are read from them, which would wait."""

    READS = frozenset({"numpy", "item", "tolist", "cpu", "nonzero", "__bool__", "__float__", "__int__"})

    def __init__(self):
        super().__init__()
        self.reads = Counter()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ == "is_cpu":
            return False
        if name == "__array__":
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        selects = name == "__getitem__" and getattr(arguments[1], "dtype", None) is torch.bool
        if name in self.READS or selects or (name == "where" and len(arguments) == 1):
            stays = selects or name == "where"
            self.reads[() if stays else (tuple(arguments[0].shape), arguments[0].dtype)] += 1
        return function(*arguments, **(keywords or {}))


@contextlib.contextmanager
def as_on_a_gpu(monkeypatch):
    from runner.toolkit import kernels

    # The compiled kernels would read a CPU tensor's memory unseen.
    monkeypatch.setattr(kernels, "fastest", kernels)
    with Transfers() as transfers:
        yield transfers
