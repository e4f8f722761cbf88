"""Small tasks that take a feature to solve, and plugins that let a test see what an updater is given."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

import runner
from runner.toolkit import squared_error


class Recall(gym.Env):
    """Shows one of two cues, then nothing, and pays 1 for naming the cue on the third step.

    `layout` makes the cue an image. With `masked` there are four actions, of which only a changing pair is allowed.
    """

    def __init__(self, layout=None, masked=False, steps=3):
        self.layout, self.masked, self.steps = layout, masked, steps
        shape = self._show(0).shape
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8) if layout else gym.spaces.Box(0, 1, shape)
        self.action_space = gym.spaces.Discrete(4 if masked else 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self._show(self.cue), self._info()

    def step(self, action):
        assert not self.masked or self.mask[action], "a forbidden action was taken"
        self.time += 1
        over = self.time == self.steps
        return self._show(None), float(over and action % 2 == self.cue), over, False, self._info()

    def _info(self):
        self.mask = np.arange(4) // 2 == self.np_random.integers(2)
        return {"action_mask": self.mask} if self.masked else {}

    def _show(self, cue):
        if not self.layout:
            return np.array([cue == 0, cue == 1], np.float32)
        image = np.zeros((10, 10), np.uint8)
        if cue is not None:
            image[5 * cue : 5 * cue + 5] = 255
        return {"absent": image, "first": image[None], "last": image[..., None]}[self.layout]


class Mixed(gym.Env):
    """Pays 1 if the action says whether the cue in the image equals the cue beside it."""

    observation_space = gym.spaces.Dict(
        screen=gym.spaces.Box(0, 255, (10, 10, 1), np.uint8), dial=gym.spaces.Tuple([gym.spaces.Discrete(2)])
    )
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = self.np_random.integers(2, size=2)
        self.shown = {"screen": Recall("last")._show(self.cues[0]), "dial": (self.cues[1],)}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == (self.cues[0] == self.cues[1])), True, False, {}


class Counting(gym.Env):
    """Shows how many episodes it has begun: state that outlives an episode, which it saves itself."""

    observation_space = gym.spaces.Box(0, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)
    episodes = time = 0

    def reset(self, *, seed=None, options=None):
        self.episodes, self.time = self.episodes + 1, 0
        return np.float32([self.episodes, self.time]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.episodes, self.time]), float(action), np.random.random() < 0.2, False, {}

    def state_dict(self):
        return {"episodes": self.episodes, "time": self.time}

    def load_state_dict(self, state):
        vars(self).update(state)


class Faulty(Recall):
    """At its 20th step it raises, or kills its own process if the file `fuse` is there to be removed."""

    count = 0

    def __init__(self, raises=False):
        super().__init__()
        self.raises = raises

    def step(self, action):
        self.count += 1
        if self.count == 20 and self.raises:
            raise ZeroDivisionError("planted in the env")
        if self.count == 20 and Path("fuse").exists():
            Path("fuse").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


#: The spies of the latest runs.
SPIES = []


class Spy(runner.RewardSignal):
    """Keeps each Steps. Pays 1 for the action 0."""

    @dataclass
    class Settings(runner.RewardSignal.Settings):
        weight: float = 0.0

    transient = ("seen",)

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.seen = []
        SPIES.append(self)

    def observe(self, steps):
        self.seen.append(steps)

    def __call__(self, batch):
        return (batch.action == 0).reshape(len(batch), -1)[:, 0].astype(np.float32)


class Seven(runner.AuxiliaryLoss):
    """A head that learns to say 7."""

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.head, self.error = torch.nn.Linear(agent.encoder.size, 1), 0.0

    def loss(self, batch, features):
        loss = squared_error(self.head(features), np.full(len(batch), 7, np.float32))
        self.error = float(loss)
        return loss

    def update(self):
        return {"error": self.error}


class Killer:
    """Sends its own process SIGKILL in mid-advance, once the run is half done."""

    @runner.hookimpl
    def before_update(self, run):
        if run.progress > 0.5:
            os.kill(os.getpid(), signal.SIGKILL)


@runner.hookimpl
def runner_register(registry):
    registry.add("callback", "killer", Killer)
    registry.add("reward", "spy", Spy)
    registry.add("aux", "seven", Seven)
