"""Scripted players, and ways to make folders of ranked games."""

import contextlib
import math

import numpy as np

import runner
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.players import play_game
from runner_plugins.teaching.ranking import by_score
from runner_plugins.teaching.recorder import Recorder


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
            games.append(game) if game.total_reward <= at_most else demos.delete(game.number)
    demos.rank(by_score(games, lambda game: -game.total_reward if reverse else game.total_reward))
    return demos
