"""A user's env that reads a file of prices, and rules for it."""

from support import write

ENV = """
    import pathlib
    import gymnasium as gym, numpy as np

    class Market(gym.Env):
        '''Each step pays the price times the action. The file is named, or follows from `split`.'''

        metadata = {"render_modes": ["rgb_array"]}

        def __init__(self, csv=None, split="train", width=1, render_mode=None):
            self.prices = [float(it) for it in pathlib.Path(csv or split + ".csv").read_text().split()]
            self.observation_space = gym.spaces.Box(-99, 99, (width,), np.float64)
            self.action_space = gym.spaces.Box(0, 2, (1,))

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return np.full(self.observation_space.shape, self.prices[0]), {}

        def step(self, action):
            reward, self.time = self.prices[self.time] * float(action[0]), self.time + 1
            seen = np.full(self.observation_space.shape, self.prices[self.time % len(self.prices)])
            return seen, reward, self.time == len(self.prices), False, {"is_success": reward > 0}

        def render(self):
            return np.zeros((8, 8, 3), np.uint8)
"""
RULES = """
    def act(observation, above=0.1):
        return [2.0 if observation[0] > above else 0.0]

    class EveryOther:
        def reset(self):
            self.time = 0

        def act(self, observation):
            self.time += 1
            return self.time % 2
"""


def market():
    """Write the files, and return the words that select the env. Its test file is longer than its training file."""
    write("rule.py", RULES)
    write("train.csv", "1 -1 1 -1")
    write("test.csv", "3 0.1 -2 5 4")
    return (f"env={write('market.py', ENV)}:Market",)
