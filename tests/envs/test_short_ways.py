"""A library's env is served by shorter ways. Those give what the long ones do."""

import gymnasium as gym
import numpy as np
import pytest
from support import fingerprint, train

import runner
from runner import provisional
from runner_plugins.envs.gym_game import GymGame

SHORT = ("preset=none", "agent=ppo", "agent.hidden=[8]", "updater.horizon=32", "updater.epochs=1", "steps=256")


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words", [("env=cartpole",), ("env=cartpole", "encoder=lstm"), ("env=pendulum",)], ids=" ".join
)
def test_the_long_ways_give_the_same_run(monkeypatch, words):
    words = (*SHORT, *words, "agent.normalise=false", "env.copies=2", "env.max_episode_steps=20")
    with monkeypatch.context() as patch:
        patch.delattr(GymGame, "step")
        short = fingerprint(train(*words, "evaluator.episodes=1"))
    monkeypatch.setattr(GymGame, "step_alone", property(lambda game: None, lambda game, step: None))
    assert fingerprint(train(*words, "evaluator.episodes=1", "fresh=true")) == short


@pytest.mark.parametrize(
    ("observation", "reward", "message"),
    [
        (np.zeros(3), 1.0, "an observation .* does not fit"),
        (np.zeros(4), np.nan, "the reward nan"),
        (np.full(4, np.inf), 1.0, "NaN or infinity"),
    ],
)
def test_the_short_way_names_what_an_env_got_wrong(observation, reward, message):
    run = train(*SHORT, "env=cartpole", "env.copies=2", "evaluator.episodes=1")
    saved = provisional.open_saved(run.dir)
    env = saved.context.build(saved.context.config.part("env"))
    collector = runner.Collector(env, lambda name: saved.behaviours[name].agent)
    collector.tick()
    env._games.copies[1].game.step_alone = lambda action: (observation, reward, False, False, {})
    with pytest.raises(runner.RunError, match=f"{message}.* in copy 1 at step 2 of its episode 0"):
        collector.tick()


@pytest.mark.parametrize("action", [0, 1, 2, -1, np.int64(1), np.int64(2), np.int64(-1), np.uint64(1), 0.0, "0"])
def test_a_stock_task_still_checks_its_action_as_gymnasium_does(action):
    game = GymGame(gym.make("CartPole-v1"))
    assert game.env.action_space.contains(action) == gym.spaces.Discrete(2).contains(action)
