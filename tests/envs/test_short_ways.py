"""A library's env, and an agent with no encoder, are served by shorter ways. Those give what the long ones do."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import fingerprint, train

import runner
from runner import provisional
from runner_plugins.algorithms.agents.action_values import ActionValues
from runner_plugins.algorithms.agents.stochastic import Stochastic
from runner_plugins.envs.gym_game import GymGame

SHORT = ("preset=none", "agent=ppo", "agent.hidden=[8]", "updater.horizon=32", "updater.epochs=1", "steps=256")


@pytest.mark.parametrize(
    "words", [("env=cartpole",), ("env=cartpole", "encoder=lstm"), ("env=pendulum",)], ids=" ".join
)
def test_the_long_ways_give_the_same_run(monkeypatch, words):
    words = (*SHORT, *words, "agent.normalise=false", "env.copies=2", "env.max_episode_steps=20")
    with monkeypatch.context() as patch:
        patch.delattr(GymGame, "step")
        if "encoder=lstm" not in words:
            patch.setattr(Stochastic, "explore", None)
        short = fingerprint(train(*words, "evaluator.episodes=1"))
    monkeypatch.setattr(GymGame, "step_alone", property(lambda game: None, lambda game, step: None))
    monkeypatch.delattr(Stochastic, "act")
    assert fingerprint(train(*words, "evaluator.episodes=1", "fresh=true")) == short


def test_action_values_act_directly_as_they_do_the_long_way(monkeypatch):
    words = ("preset=none", "agent=dqn", "env=cartpole", "updater.warmup=50", "steps=200", "evaluator.episodes=1")
    with monkeypatch.context() as patch:
        explore = ActionValues.explore
        patch.setattr(ActionValues, "explore", lambda agent, *given: agent.warming_up and explore(agent, *given))
        short = fingerprint(train(*words))
    monkeypatch.delattr(ActionValues, "act")
    assert fingerprint(train(*words, "fresh=true")) == short


CHANGES = {
    "a hook on the encoder": lambda agent: agent.encoder.register_forward_hook(lambda *call: 500 * call[-1]),
    "another encoder": lambda agent: setattr(agent, "encoder", torch.nn.Threshold(9, 500)),
    "a patch": lambda agent: setattr(agent, "prepare", lambda rows: 500 * torch.tensor(rows)),
    "a head that is no MLP": lambda agent: setattr(agent, "head", torch.nn.Linear(4, 2)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_agent_that_a_plugin_changes_acts_as_changed(monkeypatch, change):
    made, make = [], Stochastic.__init__
    monkeypatch.setattr(Stochastic, "__init__", lambda agent, *given: made.append(agent) or make(agent, *given))
    train(*SHORT, "env=cartpole", "agent.normalise=false", "evaluator.episodes=1")
    agent, rows = made[0], np.ones((8, 4), np.float32)

    def log_probs(act):
        return act(agent, rows, rng=np.random.default_rng(0))[1]["log_prob"].tolist()

    before = log_probs(Stochastic.act)
    CHANGES[change](agent)
    assert log_probs(Stochastic.act) == log_probs(runner.Agent.act) != before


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
