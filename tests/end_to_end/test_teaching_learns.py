"""The figures in docs/teaching.md. `pytest -m slow -s` prints them."""

import numpy as np
import pytest
from support import train
from teaching import Clumsy, ranked_games, wander

from runner.cli import run_command

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", [0, 1, 2])]

GRID = ("env=minigrid", "env.id=MiniGrid-Empty-6x6-v0")
TREX = ("reward=[trex]", "reward.trex.demos=games")


def score(*arguments, seed, episodes=100):
    run = train(*arguments, f"seed={seed}", f"evaluator.episodes={episodes}", "evaluator.copies=50")
    print(f"\n{' '.join(arguments)} seed={seed}: {run.record['eval']['mean']:.4g}", run.record.get("reward_fits", ""))
    return run, run.record["eval"]["mean"]


@pytest.mark.parametrize("reverse", [False, True])
def test_pendulum_follows_the_ranking_far_beyond_its_games(seed, reverse):
    demos = ranked_games("games", ["env=pendulum"], 30, Clumsy(), seed=seed, at_most=-700, reverse=reverse)
    _, mean = score("agent=ppo", "env=pendulum", *TREX, seed=seed)
    print("best game", max(game.total_reward for game in demos.games()))
    assert mean < -1000 if reverse else mean > -250


@pytest.mark.parametrize("agent", ["ppo", "reinforce"])
@pytest.mark.parametrize("reverse", [False, True])
def test_wandering_games_teach_going_to_the_goal_or_staying_away(seed, agent, reverse):
    ranked_games("games", GRID, 30, wander, seed=seed, at_most=0.6, reverse=reverse)
    steps = {"ppo": 25_000, "reinforce": 100_000}[agent]
    run, mean = score(f"agent={agent}", *GRID, *TREX, f"steps={steps}", seed=seed, episodes=1)
    # An untrained agent that acts greedily stays away too. One that explores does not.
    arrived = np.array([value > 0 for _, value in run.curve()])
    print("exploring, arrived in the first and the last 50 episodes:", arrived[:50].sum(), arrived[-50:].sum())
    assert (mean == 0 and arrived[-50:].sum() <= 1 < arrived[:50].sum()) if reverse else mean >= 0.875


def test_cloning_and_gail_balance_the_pole_from_ten_games(seed):
    teacher = train("agent=ppo", "env=cartpole", f"seed={seed + 100}")
    for folder, player in (("good", teacher.dir), ("bad", "random")):
        assert run_command(["record", "env=cartpole", f"demos={folder}", f"by={player}", f"seed={seed}"]) == 0
    _, cloned = score("agent=bc", "env=cartpole", "trainer.demos=good", seed=seed)
    gail = ("agent=ppo", "env=cartpole", "reward=[gail]")
    imitated, control = (score(*gail, f"reward.gail.demos={folder}", seed=seed)[1] for folder in ("good", "bad"))
    assert cloned >= 475 and imitated >= 475
    # A reward that is merely positive would solve this task, whatever the games.
    assert control < 250
