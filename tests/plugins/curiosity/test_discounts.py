"""A reward signal with a discount of its own."""

import pytest
from probing import series
from support import train, write


def test_the_critic_learns_a_signals_value_at_its_own_discount():
    """A reward of 1 at every step is worth 2 at the discount 0.5, and would be worth 10 at the updater's."""
    write(
        "steady.py",
        """
        import gymnasium as gym

        class Steady(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
            reset = lambda self, seed=None, options=None: (0, {})
            step = lambda self, action: (0, 1.0, False, False, {})
        """,
    )
    task = ("env=steady.py:Steady", "env.max_episode_steps=50", "steps=4096", "evaluator.episodes=1", "log_every=256")
    updater = ("updater.gamma=0.9", "updater.horizon=16", "updater.lr=linear:0.02:0", "updater.epochs=4")
    own = ("reward.discounts.gammas.env=0.5", "reward.discounts.lr=linear:0.02:0", "reward.discounts.batch_size=32")
    run = train(*task, *updater, "agent.normalise=false", "reward=[env,discounts]", "reward.env.scale=false", *own)
    assert series(run, "train/value")[-1] == pytest.approx(2, abs=0.2)
