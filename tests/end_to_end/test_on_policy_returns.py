"""The presets against published returns: the last policy's mean over 100 episodes. `pytest -s` shows the figures."""

import pytest
from support import train

pytestmark = pytest.mark.slow


def score(agent, env, seed, *more):
    record = train(f"agent={agent}", f"env={env}", f"seed={seed}", "evaluator.episodes=100", *more).record
    print(agent, env, *more, f"seed {seed}: {record['eval']['mean']:.4g} after {record['steps']:,} steps", flush=True)
    return record["eval"]["mean"]


@pytest.mark.parametrize(
    ("agent", "env", "bar"),
    [
        ("ppo", "cartpole", 495),
        ("trpo", "cartpole", 495),
        ("a2c", "cartpole", 495),
        ("reinforce", "cartpole", 475),
        ("ppo", "cartpole_no_velocity", 475),
        ("ppo", "pendulum", -200),
        ("ppo", "minigrid_doorkey", 0.95),
    ],
)
def test_a_preset_reaches_its_return_on_two_of_three_seeds(agent, env, bar):
    passed = [score(agent, env, seed) >= bar for seed in (0, 1)]
    assert all(passed) or (any(passed) and score(agent, env, 2) >= bar)


def test_cartpole_without_velocities_is_not_solved_without_memory():
    assert max(score("ppo", "cartpole_no_velocity", seed, "encoder=mlp") for seed in (0, 1)) < 200
