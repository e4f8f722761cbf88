"""A tiny grid world, scripted players, and ways to make folders of ranked games."""

import contextlib
import math

import gymnasium as gym
import numpy as np

import runner
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.players import play_game
from runner_plugins.teaching.ranking import by_score
from runner_plugins.teaching.recorder import Recorder

GRID = ("env=minigrid", "env.id=MiniGrid-Empty-6x6-v0")


class Corridor(gym.Env):
    """Left or right from the middle. A step pays the number of its cell, or with a `door` in the last cell, −1."""

    CELLS, LIMIT = 9, 20
    observation_space, action_space = gym.spaces.Discrete(CELLS), gym.spaces.Discrete(2)

    def __init__(self, door=False, stuck=False, scrambled=False):
        self.door, self.stuck, self.scrambled = door, stuck, scrambled

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.time = self.CELLS // 2, 0
        return self.cell, {}

    def step(self, action):
        self.time += 1
        if not self.stuck:
            self.cell = min(max(self.cell + 2 * int(action) - 1, 0), self.CELLS - 1)
        reward = self.np_random.normal(0, 100) if self.scrambled else -1 if self.door else self.cell
        return self.cell, reward, self.door and self.cell == self.CELLS - 1, self.time == self.LIMIT, {}

    def grid_states(self):
        return {(0, cell): cell for cell in range(self.CELLS)}


def corridor(**options):
    return "env=gym", f"env.id={__file__}:Corridor", *(f"env.kwargs.{key}={it}" for key, it in options.items())


def wander(observation):
    """In MiniGrid: turn or step at random."""
    return np.random.choice(3, p=[0.25, 0.25, 0.5])


def balance(observation):
    """In CartPole: push the way that the pole falls."""
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def ranked_games(folder, env, count, player=None, seed=0, at_most=math.inf, reverse=False):
    """`count` games that score `at_most`, ranked by return. Without a player they are random."""
    demos, games = Demos(folder), []
    config = runner.compose([*env, f"seed={seed}", "preset=none"])
    with contextlib.closing(Recorder(demos, config, "a script", draws=False)) as recorder:
        while len(games) < count:
            game = play_game(recorder, player)
            if game.total_reward <= at_most:
                games.append(game)
            else:
                demos.delete(game.number)
    demos.rank(by_score(games, lambda game: -game.total_reward if reverse else game.total_reward))
    return demos
