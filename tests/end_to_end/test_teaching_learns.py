"""The figures of teaching in docs/returns.md. `pytest -m slow -s` prints them."""

import numpy as np
import pytest
from support import train
from teaching import GRID, ranked_games, wander

from runner.cli.main import run_command

# The defaults and presets were chosen on other seeds.
SEEDS = pytest.mark.parametrize("seed", [11, 12, 13])
pytestmark = pytest.mark.slow

TREX = ("reward=[trex]", "reward.trex.demos=games")
BC = ("agent=bc", "trainer.demos=games")
GAIL = ("agent=ppo", "reward=[gail]", "reward.gail.demos=games")


def score(*arguments, seed, episodes=100):
    run = train(*arguments, f"seed={seed}", f"evaluator.episodes={episodes}", "evaluator.copies=50")
    print(
        f"\n{' '.join(arguments)} seed={seed}: {run.record['eval']['mean']:.4g}",
        run.record["notes"].get("reward_fits", ""),
    )
    return run, run.record["eval"]["mean"]


@SEEDS
@pytest.mark.parametrize("reverse", [False, True])
def test_pendulum_follows_the_ranking_far_beyond_its_games(seed, reverse):
    seed += 3  # Seed 12 helped to choose this preset.
    demos = ranked_games("games", ["env=pendulum"], 30, seed=seed, at_most=-700, reverse=reverse)
    _, mean = score("agent=ppo", "env=pendulum", *TREX, seed=seed)
    print("best game", max(game.total_reward for game in demos.games()))
    assert mean < -1000 if reverse else mean > -250


@SEEDS
@pytest.mark.parametrize("agent", ["ppo", "reinforce"])
@pytest.mark.parametrize("reverse", [False, True])
def test_wandering_games_teach_going_to_the_goal_or_staying_away(seed, agent, reverse):
    demos = ranked_games("games", GRID, 30, wander, seed=seed, at_most=0.6, reverse=reverse)
    run, mean = score(f"agent={agent}", *GRID, *TREX, seed=seed, episodes=1)
    print("best game", max(game.total_reward for game in demos.games()))
    # An untrained agent that acts greedily stays away too. One that explores does not.
    arrived = np.array([value > 0 for _, value in run.curve()])
    print("exploring, arrived in the first and the last 50 episodes:", arrived[:50].sum(), arrived[-50:].sum())
    assert (mean == 0 and arrived[-50:].sum() <= 1 < arrived[:50].sum()) if reverse else mean >= 0.875


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return train("agent=ppo", "env=cartpole", "seed=110", f"root={tmp_path_factory.mktemp('teacher')}").dir


@SEEDS
@pytest.mark.parametrize("method", [BC, GAIL], ids=["bc", "gail"])
def test_ten_games_of_a_trained_policy_teach_balancing(seed, method, teacher):
    assert run_command(["record", "env=cartpole", "demos=games", "episodes=10", f"by={teacher}", f"seed={seed}"]) == 0
    assert score("env=cartpole", *method, seed=seed)[1] >= 475


@SEEDS
def test_gail_on_random_games_does_not_balance(seed):
    """A reward that is merely positive would solve this task, whatever the games."""
    assert run_command(["record", "env=cartpole", "demos=games", "episodes=10", "by=random", f"seed={seed}"]) == 0
    assert score("env=cartpole", *GAIL, seed=seed)[1] < 250


@pytest.fixture(scope="module")
def swinger(tmp_path_factory):
    return train("agent=ppo", "env=pendulum", "seed=100", f"root={tmp_path_factory.mktemp('swinger')}").dir


def test_gail_swings_up_where_no_episode_ends_and_only_the_discriminator_can_teach(swinger):
    """To the target of PPO with the true reward. Seeds under 200 were seen before the preset was last changed."""
    returns = []
    for seed in range(200, 205):
        words = ["env=pendulum", f"demos=games{seed}", "episodes=10", f"by={swinger}", f"seed={seed}"]
        assert run_command(["record", *words]) == 0
        imitation = ("env=pendulum", *GAIL, f"reward.gail.demos=games{seed}")
        returns.append(score(*imitation, seed=seed)[1])
        if seed < 203:
            assert score(*imitation, "reward.gail.lr=0", seed=seed)[1] < -900
    assert min(returns) > -250
    assert np.median(returns) >= -200
