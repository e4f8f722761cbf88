"""The explorations of off-policy agents, against the distributions that define them."""

import gymnasium as gym
import numpy as np
import pytest

import runner

ROWS = 20_000


def explored(outputs, steps=1, **exploration):
    """The actions of many copies, at each of some steps for which the agent gives these outputs."""
    kinds = {1: ("deterministic", gym.spaces.Box(-1, 1, (1,))), 2: ("action_values", gym.spaces.Discrete(2))}
    kind, actions = kinds[len(outputs)]
    agent = runner.make_context(gym.spaces.Discrete(2), actions, exploration=exploration).make("agent", kind)
    rows, rng = np.tile(np.float32(outputs), (ROWS, 1)), np.random.default_rng(0)
    noise = np.zeros_like(rows)
    return [np.ravel(agent.exploration(rows, None, noise, 0, rng)[0]) for _ in range(steps)]


def test_epsilon_greedy_may_draw_the_best_action_too():
    (actions,) = explored([0, 1], name="epsilon_greedy", epsilon=0.4)
    assert actions.mean() == pytest.approx(0.6 + 0.4 / 2, abs=0.01)


def test_softmax_divides_the_values_by_its_temperature():
    (actions,) = explored([0, 2 * np.log(3)], name="softmax", temperature=2)
    assert actions.mean() == pytest.approx(3 / 4, abs=0.01)


def test_gaussian_noise_is_new_at_each_step_and_stays_within_the_bounds():
    first, second = explored([0.25], steps=2, name="gaussian", sigma=0.1)
    assert (first.mean(), first.std()) == pytest.approx((0.25, 0.1), abs=0.003)
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0, abs=0.03)
    assert explored([1], name="gaussian")[0].max() == 1


def test_ornstein_uhlenbeck_noise_keeps_all_but_theta_of_itself():
    first, second = explored([0], steps=2, name="ornstein_uhlenbeck", sigma=0.1, theta=0.25)
    assert first.std() == pytest.approx(0.1, abs=0.003)
    assert np.polyfit(first, second, 1)[0] == pytest.approx(0.75, abs=0.03)
