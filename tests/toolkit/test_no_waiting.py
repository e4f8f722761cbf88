"""Gradient steps read nothing back from the device. On torch's meta device, which holds no values, a read raises."""

import gymnasium as gym
import numpy as np
import pytest
from probing import CONTINUOUS
from support import train

import runner
from runner.config.compose import compose
from runner.core.streams import Streams
from runner.toolkit import Rollout, plain_torch
from runner.training.behaviour import Behaviour

ROWS = 8


def on_meta(agent, *settings, discrete=True):
    """A behaviour that has observed one short episode."""
    config = compose([f"agent={agent}", "env=cartpole", "preset=none", *settings])
    spaces = runner.Spaces(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1))
    behaviour = Behaviour(runner.Context(config, Streams(0), "meta", "default", spaces))
    numbers, index = np.zeros(ROWS, np.float32), np.arange(ROWS)
    rows = dict.fromkeys(("observation", "next_observation"), np.zeros((ROWS, 3), np.float32))
    rows |= {"action": index % 2 if discrete else numbers[:, None], "reward": numbers, "log_prob": numbers}
    rows |= {"first": index == 0, "terminated": index == ROWS - 1, "truncated": index < 0}
    rows |= dict.fromkeys(("mask", "next_mask") if discrete else (), np.ones((ROWS, 2), bool))
    behaviour.observe(runner.Steps.from_rows(rows, [ROWS]))
    return behaviour


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("agent", "discrete"), [("dqn", True), ("qrdqn", True), ("sac", True), *((it, False) for it in CONTINUOUS)]
)
def test_an_update_from_replay_reads_only_its_metrics(agent, discrete):
    behaviour = on_meta(agent, "updater.warmup=0", "updater.gradient_steps=4", discrete=discrete)
    with pytest.raises(RuntimeError, match="meta"):
        behaviour.update()
    assert behaviour.gradient_steps == 4


@pytest.mark.parametrize(("agent", "steps"), [("ppo", 10), ("a2c", 1), ("reinforce", 1)])
def test_an_update_from_a_rollout_reads_only_its_values_and_its_metrics(agent, steps, monkeypatch):
    monkeypatch.setattr(Rollout, "predict", lambda self, _, rows=None: self.reward[... if rows is None else rows])
    behaviour = on_meta(agent)
    with pytest.raises(RuntimeError, match="meta"):
        behaviour.update()
    assert behaviour.gradient_steps == steps


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        ("dqn", "cartpole"),
        ("td3", "pendulum"),
        ("sac", "pendulum"),
        ("sac", "cartpole"),
        ("tqc", "pendulum"),
        ("crossq updater.critic_hidden=[8] agent.renorm_warmup=2", "pendulum"),
        ("droq updater.gradient_steps=2 updater.dropout=0", "pendulum"),
        ("qrdqn", "cartpole"),
        ("iql", "pendulum"),
        ("td3bc", "pendulum"),
    ],
)
def test_the_torch_that_serves_a_gpu_learns_what_the_kernels_learn(agent, env):
    def last_metrics(name):
        small = ("steps=24", "updater.warmup=16", "agent.hidden=[8]", "updater.batch_size=8", "evaluator.episodes=1")
        run = train(*f"agent={agent} env={env}".split(), "preset=none", "trainer=steps", *small, f"run_dir={name}")
        (row,) = (row for row, _ in run.metrics() if "train/value_loss" in row)
        return {key: value for key, value in row.items() if key.startswith("train/")}

    fast = last_metrics("fast")
    with plain_torch():
        assert last_metrics("plain") == pytest.approx(fast, rel=1e-3, abs=1e-5)
