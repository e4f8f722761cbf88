"""CrossQ and DroQ, on networks that are set so that each answer is known."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from probing import small
from support import fingerprint, in_pieces, train

import runner
from runner.toolkit import Batch, Sample
from runner.toolkit.modes import Modes, train_mode

REALS = gym.spaces.Box(-1, 1, (1,))
AGENTS = {"crossq": "renormalised", "droq": "squashed"}


def made(name, **settings):
    context = runner.make_context(REALS, REALS, exploration="own")
    return context.make("updater", name, context.make("agent", AGENTS[name], hidden=[8]), **settings)


def linear(network, slope, bias):
    """Makes its last layer `slope` times its first input, plus `bias`."""
    last = network.layers[-1]
    last.weight.data.zero_()[0, 0], last.bias.data[0] = slope, bias


def learned(updater, lr=0.0):
    """The metrics of one gradient step on two rows that go from −1 to 1, with a reward of 1 and a discount of 0.5."""
    ones = np.ones((2, 1), np.float32)
    batch = Batch({"observation": -ones, "next_observation": ones, "action": 0 * ones, "reward": ones[:, 0]})
    with train_mode(Modes([updater.critics.train(), updater.agent.train()])):
        metrics = updater.learn(Sample(batch, batch, batch.reward, batch.reward / 2), lr)
    return {key: torch.as_tensor(it).mean().item() for key, it in metrics.items()}


def with_log_prob(updater, log_prob):
    updater.agent.sample = lambda *_: (torch.zeros(2, 1), torch.full((2,), log_prob))
    return updater


def test_crossq_bootstraps_from_its_own_critics_with_the_statistics_of_both_steps():
    crossq = with_log_prob(made("crossq", critic_hidden=[], temperature=0.5, policy_delay=1), -2.0)
    linear(crossq.critics.nets[0], 2, 1)
    linear(crossq.critics.nets[1], 1, 4)
    metrics = learned(crossq)
    # Together the observations are standard already, so the values go from −1 and 3 to 3 and 5. Apart, each would be 0.
    assert metrics["value"] == pytest.approx(1 + 0.5 * (3 + 0.5 * 2), abs=0.01)
    assert metrics["value_loss"] == pytest.approx((3 + 1) ** 2 + (3 - 3) ** 2, abs=0.02)
    # The policy is judged by the lower critic with its running statistics, which its pass does not move.
    assert metrics["policy_loss"] == pytest.approx(1 - 0.5 * 2, abs=0.01)
    assert crossq.critics.nets[0].renorms[0].batches == 1 and not crossq.targets


def test_crossqs_next_values_carry_no_gradient():
    crossq = with_log_prob(made("crossq", critic_hidden=[]), 0.0)
    for net in crossq.critics.nets:
        linear(net, 0, 4)
    learned(crossq)
    # The error is 4 − (1 + 0.5 × 4). Through the target too, the gradient would be half of that.
    assert crossq.critics.nets[0].layers[0].bias.grad.item() == pytest.approx(1)


def test_crossq_has_the_papers_momentum_and_moves_the_policys_statistics_only_in_its_steps():
    crossq = made("crossq", critic_hidden=[4])
    assert [learned(crossq) and int(crossq.agent.head.renorms[0].batches) for _ in range(6)] == [0, 0, 1, 1, 1, 2]
    assert crossq.critic_optimiser.betas == crossq.policy_optimiser.betas == (0.5, 0.999)


def test_droq_bootstraps_from_the_lowest_target_and_judges_its_policy_by_the_mean():
    droq = with_log_prob(made("droq", critic_count=3, temperature=0.5, gradient_steps=1), -2.0)
    for net, value in zip([*droq.critics.nets, *droq.lagging_critics.net.nets], (1, 2, 9, 5, 3, 7), strict=True):
        linear(net, 0, value)
    metrics = learned(droq)
    assert metrics["value"] == pytest.approx(1 + 0.5 * (3 + 0.5 * 2))
    assert metrics["policy_loss"] == pytest.approx(-(1 + 2 + 9) / 3 - 0.5 * 2)


@pytest.mark.parametrize(("dropout", "different"), [(0.5, 3), (0, 1)])
def test_droqs_targets_drop_units_and_its_policy_does_not(dropout, different):
    torch.manual_seed(0)
    droq = with_log_prob(made("droq", dropout=dropout, critic_hidden=[32], tau=0), 0.0)
    assert len({learned(droq)["value"] for _ in range(3)}) == different
    assert droq.critics.nets[0].norms and droq.agent.head.norms is droq.agent.head.dropout is None


@pytest.mark.parametrize(("settings", "steps"), [({}, (20, 1)), ({"gradient_steps": 6, "policy_delay": 2}, (6, 3))])
def test_droq_takes_twenty_steps_of_its_critics_for_one_of_its_policy(settings, steps):
    droq = made("droq", warmup=0, batch_size=4, **settings)
    droq.observe(droq.context.random_steps(droq.agent, 1))
    droq.update()
    assert (droq.critic_optimiser.steps, droq.policy_optimiser.steps, droq.syncs) == (*steps, steps[0])


@pytest.mark.matrix
@pytest.mark.parametrize(
    "more",
    [
        ("crossq", "replay=prioritised", "agent.renorm_warmup=8"),
        ("droq", "replay=prioritised", "updater.dropout=0.2"),
        ("crossq", "exploration=sde", "encoder=mlp", "agent.layer_norm=true"),
        ("droq", "exploration=sde", "updater.optimiser=torch.optim.AdamW"),
    ],
)
def test_statistics_dropout_and_the_policys_turn_resume_exactly(more):
    words = (*small(more[0]), *more[1:], "env=pendulum", "steps=80")
    assert fingerprint(in_pieces(*words, "run_dir=a", stop_after=42)) == fingerprint(train(*words, "run_dir=b"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("agent=crossq", "updater.tau=0.1"), "CrossQ has no target networks"),
        (("agent=droq", "updater.critic=torch.nn.Linear", "updater.dropout=0.1"), "updater.critic replaces"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(words, message):
    with pytest.raises(runner.InputError, match=message):
        train(*words, "env=pendulum", "steps=1")
