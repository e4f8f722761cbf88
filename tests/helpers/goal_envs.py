"""Envs with Gymnasium-Robotics' goal interface."""

import gymnasium as gym
import numpy as np


class Line(gym.Env):
    """Move along a line to within 0.1 of a goal. As in PointMaze, `compute_terminated` takes only one row."""

    def __init__(self, effort=0.0, far=0.0, pixels=False):
        self.effort, self.far, self.pixels = effort, far, pixels
        place = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        seen = gym.spaces.Box(0, 255, (4, 4), np.uint8) if pixels else place
        self.observation_space = gym.spaces.Dict(observation=seen, achieved_goal=place, desired_goal=place)
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = np.zeros(1), 0
        self.goal = np.full(1, self.far) if self.far else self.np_random.uniform(-1, 1, 1)
        return self.show(), {}

    def step(self, action):
        self.place, self.steps = self.place + 0.3 * action, self.steps + 1
        goals = self.place, self.goal, {"effort": abs(float(action[0]))}
        return (
            self.show(),
            float(self.compute_reward(*goals)),
            self.compute_terminated(*goals),
            self.steps >= 6,
            goals[2],
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        missed = np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1
        return -1.0 * missed - (self.effort and self.effort * info["effort"])

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) <= 0.1)

    def show(self):
        seen = np.full((4, 4), self.steps, np.uint8) if self.pixels else self.place
        return {"observation": seen, "achieved_goal": self.place, "desired_goal": self.goal}


class Endless(Line):
    """As with Gymnasium-Robotics' base class, it has a `compute_terminated` that it does not fill in."""

    def step(self, action):
        self.place, self.steps = self.place + 0.3 * action, self.steps + 1
        return self.show(), float(self.compute_reward(self.place, self.goal, {})), False, False, {}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class Unscored(Line):
    compute_reward = None


def tenfold():
    return gym.wrappers.TransformReward(Line(), lambda reward: 10 * reward)


def batch(num_envs):
    return gym.vector.SyncVectorEnv([Line] * num_envs)
