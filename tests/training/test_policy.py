"""Sampled actions and batches."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import TINY, train

import runner
from runner import InputError

SHORT = ("preset=none", "steps=8", "evaluator.episodes=1", "env.max_episode_steps=3")


class Mixed(gym.Env):
    observation_space = gym.spaces.Dict(
        place=gym.spaces.Box(-1, 1, (2,)),
        pair=gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(0, 255, (8, 8, 1), np.uint8)]),
    )
    action_space = gym.spaces.Dict(gear=gym.spaces.Discrete(3, start=1), push=gym.spaces.Box(0, 5, (2,)))

    def __init__(self):
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def test_sampled_actions_follow_the_policys_probabilities_and_repeat_with_a_seed():
    policy, observation = runner.load_policy(train(*TINY, "agent.hidden=[]")), np.float32([1, 1, 1, 1])
    with torch.no_grad():
        weight, bias = policy.agent.head.parameters()
        weight.zero_()
        bias.copy_(torch.tensor([0.2, 0.8]).log())
    draws = []
    for seed in (1, 1, 2):
        policy.reset(seed)
        draws.append([policy.act(observation, deterministic=False) for _ in range(100)])
    assert draws[0] == draws[1] != draws[2]
    assert policy.act_batch([observation] * 4000, deterministic=False).mean() == pytest.approx(0.8, abs=0.03)


def test_dqn_samples_at_its_last_epsilon_though_it_was_saved_in_its_warm_up():
    policy = runner.load_policy(train(*SHORT, "agent=dqn", "exploration.epsilon=linear:1:0.2", "updater.warmup=4"))
    policy.agent.warm_up(True)
    policy.reset(seed=0)
    actions = policy.act_batch(np.zeros((4000, 4)), deterministic=False)
    # Half of the random actions are the best one.
    assert np.mean(actions != policy.act(np.zeros(4))) == pytest.approx(0.1, abs=0.02)


@pytest.mark.matrix(2)
@pytest.mark.parametrize("agent", ["sac", "td3", "ddpg", "ppo", "a2c", "trpo", "reinforce", "random"])
def test_continuous_samples_vary_and_stay_within_bounds(agent):
    warm_up = ["updater.warmup=4", "updater.batch_size=4"] if agent in ("sac", "td3", "ddpg") else []
    policy = runner.load_policy(train(*SHORT, f"agent={agent}", "env=pendulum", *warm_up))
    policy.reset(seed=0)
    actions = policy.act_batch(np.zeros((200, 3)), deterministic=False)
    assert actions.shape == (200, 1) and actions.std() > 0.05 and abs(actions).max() <= 2
    assert policy.act(np.zeros(3), deterministic=False) in policy.action_space


def test_a_vector_envs_batch_and_a_list_give_each_rows_own_action():
    policy = runner.load_policy(runner.train(*TINY, "callbacks=[]", "steps=32", env=Mixed))
    rows = [Mixed.observation_space.sample() for _ in range(5)]
    empty = gym.vector.utils.create_empty_array(Mixed.observation_space, 5)
    for batch in (rows, gym.vector.utils.concatenate(Mixed.observation_space, rows, empty)):
        actions = policy.act_batch(batch)
        assert actions in gym.vector.utils.batch_space(Mixed.action_space, 5)
        assert list(actions["gear"]) == [policy.act(it)["gear"] for it in rows]
        np.testing.assert_allclose(actions["push"], [policy.act(it)["push"] for it in rows], rtol=1e-5)


def test_each_row_has_its_own_mask_and_bad_batches_are_refused():
    policy, masks = runner.load_policy(train(*TINY)), np.eye(2, dtype=bool)[[0, 1, 1, 0]]
    for deterministic in (True, False):
        assert list(policy.act_batch(torch.zeros(4, 4), masks, deterministic=deterministic)) == [0, 1, 1, 0]
    assert policy.act_batch([]).shape == (0,)
    for batch, mask, message in ((np.zeros(4), None, "in each row one"), (np.zeros((3, 4)), masks, "each of the 3")):
        with pytest.raises(InputError, match=message):
            policy.act_batch(batch, mask)


@pytest.mark.parametrize("memory", ["encoder=lstm", "env.frame_stack=3"])
def test_each_row_remembers_its_own_episode(memory):
    run = train(*TINY, "steps=32", "env=pendulum", "env.max_episode_steps=3", memory)
    batched, singles = runner.load_policy(run), [runner.load_policy(run) for _ in range(3)]
    for step, observations in enumerate(np.random.default_rng(0).normal(size=(5, 3, 3))):
        if step == 3:
            singles[1].reset()
        actions = batched.act_batch(observations, episode_start=[False, step == 3, False])
        expected = [policy.act(row) for policy, row in zip(singles, observations, strict=True)]
        np.testing.assert_allclose(actions, expected, atol=1e-7)
    with pytest.raises(InputError, match="remembers 3 episodes, not 2"):
        batched.act_batch(observations[:2])
