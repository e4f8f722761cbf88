"""PPO's `target_kl`, `desired_kl` and `value_clip`."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from probing import series, small
from support import fingerprint, in_pieces, train

import runner
from runner.toolkit import Adam, Rollout, clipped_squared_error, plain_torch, tensor

ROWS = 64


def prepared(**settings):
    """An updater that has seen a rollout, of which each gradient step takes the whole."""
    context = runner.make_context(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(4))
    agent = context.make("agent", "stochastic", hidden=[8])
    updater = context.make("updater", "ppo", agent, batch_size=ROWS, **settings)
    updater.observe(context.random_steps(agent, ROWS))
    return updater


def measured(updater, monkeypatch):
    """One update: its metrics, each step's rate, and by torch's own distribution the KL estimate after each step."""
    rollout, minimise, rates, kls = Rollout(updater.steps), Adam.minimise, [], []

    def log_prob():
        logits = updater.agent.head(tensor(rollout.observation)).detach().double()
        return torch.distributions.Categorical(logits=logits).log_prob(tensor(rollout.action))

    def watched(self, loss, lr):
        minimise(self, loss, lr)
        ratio = (log_prob() - first).exp()
        rates.append(lr)
        kls.append(float((ratio - 1 - ratio.log()).mean()))

    first = log_prob()
    monkeypatch.setattr(Adam, "minimise", watched)
    return updater.update(), rates, kls


@pytest.mark.parametrize("staleness", [0, 1])
def test_an_update_ends_with_the_first_step_that_passes_one_and_a_half_times_target_kl(staleness, monkeypatch):
    updater = prepared(target_kl=0.004, epochs=50, lr=0.005)
    # Steps from older weights, as trainer=threaded hands over, have used up none of the allowance.
    updater.steps.extras["log_prob"][::2] -= 0.3 * staleness
    metrics, _, kls = measured(updater, monkeypatch)
    assert 0.004 < max(kls[:-1]) <= 0.006 < kls[-1]
    assert metrics["gradient_steps"] == len(kls) < 50


def test_limits_that_are_never_reached_change_no_weight():
    free, limited = prepared(), prepared(target_kl=100, value_clip=100)
    free.update(), limited.update()
    torch.testing.assert_close(limited.optimiser.flat, free.optimiser.flat)


def test_the_rate_follows_the_rule_of_rsl_rl(monkeypatch):
    _, rates, kls = measured(prepared(desired_kl=0.002, epochs=40, lr=1e-3), monkeypatch)
    expected = [1e-3]
    for kl in kls[:-1]:
        expected.append(np.clip(expected[-1] * (2 / 3 if kl > 0.004 else 1.5 if kl < 0.001 else 1), 1e-5, 1e-2))
    assert rates == pytest.approx(expected)
    assert set(np.round(np.divide(rates[1:], rates[:-1]), 3)) >= {0.667, 1, 1.5}


@pytest.mark.parametrize(("desired", "bound"), [(100, 1e-2), (1e-12, 1e-5)])
def test_the_rate_stops_at_its_bounds_and_a_schedule_multiplies_it(desired, bound):
    updater = prepared(desired_kl=desired, epochs=20, lr="linear:1e-3:0")
    updater.agent.progress = 0.75
    assert updater.update()["lr"] == pytest.approx(bound / 4)


def test_dropout_does_not_count_as_a_change_of_the_policy():
    network = ("agent.network=torch.nn.Linear", "encoder=torch.nn.Dropout", "agent.normalise=false")
    run = train(*small("ppo"), "env=pendulum", *network, "updates=1", "updater.lr=0", "updater.target_kl=1e-6")
    assert series(run, "train/gradient_steps") == [2]


@pytest.mark.parametrize("mode", [torch.enable_grad, plain_torch], ids=["closed", "plain"])
def test_a_value_is_pulled_to_its_target_unless_it_has_already_moved_far_enough_that_way(mode):
    # From 0 towards 1: within the clip, beyond it, beyond it the wrong way, and so far past 1 that it is worse again.
    values = torch.tensor([[0.1], [0.5], [-0.5], [2.0]], requires_grad=True)
    with mode():
        loss = clipped_squared_error(values, np.zeros(4, np.float32), np.ones(4, np.float32), 0.2)
    loss.backward()
    assert loss.item() == pytest.approx((0.81 + 0.64 + 2.25 + 1) / 4)
    assert values.grad[:, 0].tolist() == pytest.approx([-0.45, 0, -0.75, 0.5])


def test_value_clip_holds_the_critic_near_the_values_of_the_rollout():
    def moved(**settings):
        updater = prepared(epochs=100, lr=0.003, gamma=0, **settings)
        updater.steps.reward[:] = 5
        before, seen = copy.deepcopy(updater.critic), tensor(Rollout(updater.steps).observation)
        updater.update()
        return (updater.critic(seen) - before(seen)).mean().item()

    assert 0.1 < moved(value_clip=0.1) < 0.6 < 1.5 < moved()


def test_an_adapted_rate_resumes_exactly():
    limits = ("updater.desired_kl=0.01", "updater.target_kl=0.02", "updater.value_clip=linear:0.2:0.1")
    settings = (*small("ppo"), "env=cartpole", "steps=160", "log_every=1", *limits)
    run = in_pieces(*settings, "run_dir=a", stop_after=90)
    assert series(run, "train/lr")[:3] == pytest.approx([3e-4 * 1.5, 3e-4 * 1.5**2, 3e-4 * 1.5**3])
    assert fingerprint(run) == fingerprint(train(*settings, "run_dir=b"))


def test_a_value_clip_of_0_is_not_taken_for_none():
    with pytest.raises(runner.InputError, match="To turn it off, give null"):
        prepared(value_clip=0)


def test_a_limit_is_refused_where_an_update_is_one_step():
    with pytest.raises(runner.InputError, match=r"desired_kl has no effect.*single gradient step"):
        train("env=cartpole", "updater.epochs=1", "updater.desired_kl=0.01")
