# my_env.py
import gymnasium as gym
import numpy as np


class MyEnv(gym.Env):
    """Walk to 0."""

    observation_space = gym.spaces.Box(-10, 10, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, stride=0.5):
        self.stride = stride

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-5, 5)
        return np.array([self.position], np.float32), {}

    def step(self, action):
        self.position = np.clip(self.position + self.stride * (2 * action - 1), -10, 10)
        arrived = abs(self.position) < self.stride
        return np.array([self.position], np.float32), -1.0, arrived, False, {}
