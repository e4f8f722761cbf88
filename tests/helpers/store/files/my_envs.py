"""A user's envs."""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Walk to the right end. With `scripted` it goes its own way, whatever the actions."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, scripted=False):
        self.scripted, self.stride = scripted, 0.2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = 0.0 if self.scripted else self.np_random.uniform(-0.5, 0.5), 0
        return self.see(), {}

    def step(self, action):
        self.time += 1
        moved = np.sin(self.time) / 2 if self.scripted else self.place + self.stride * (2 * action - 1)
        self.place = float(np.clip(moved, -1, 1))
        return self.see(), self.place, self.place > 0.8, self.time >= 11, {"place": self.place}

    def see(self):
        return np.array([self.place, self.time / 11], np.float32)


class Tiring(Corridor):
    """Its stride shrinks from episode to episode, which only its own state can bring back."""

    def reset(self, *, seed=None, options=None):
        self.stride *= 0.9
        return super().reset(seed=seed)

    def state_dict(self):
        return {"place": self.place, "time": self.time, "stride": self.stride}

    def load_state_dict(self, state):
        self.place, self.time, self.stride = state["place"], state["time"], state["stride"]


class Screen(Corridor):
    """The corridor as a bright column, with the numbers beside it if `numbers` is set."""

    def __init__(self, side=6, numbers=False):
        super().__init__()
        self.side, self.numbers = side, numbers
        image = gym.spaces.Box(0, 255, (side, side, 1), np.uint8)
        self.observation_space = gym.spaces.Dict(image=image, numbers=Corridor.observation_space) if numbers else image

    def see(self):
        image = np.full((self.side, self.side, 1), 9 * self.time, np.uint8)
        image[:, round((self.place + 1) / 2 * (self.side - 1))] = 255
        return {"image": image, "numbers": super().see()} if self.numbers else image


class Noisy(gym.Wrapper):
    """Draws on NumPy's global generator."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + np.random.normal(0, 0.1), *rest
