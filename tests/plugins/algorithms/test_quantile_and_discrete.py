"""TQC, QR-DQN and SAC on discrete actions. Their networks are set to constants, so that each answer is known."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch

import runner
from runner.parts.checks import action_kinds
from runner.toolkit import Batch, Sample
from runner_plugins.algorithms.agents.bounded import Squashed
from runner_plugins.algorithms.tqc import TQC

VECTORS, REALS = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Box(-1, 1, (1,))


def made(actions, agent, updater, agent_settings=None, **settings):
    exploration = "epsilon_greedy" if agent == "quantiles" else "own"
    context = runner.make_context(VECTORS, actions, exploration=exploration)
    agent = context.make("agent", agent, hidden=[], **agent_settings or {})
    return context.make("updater", updater, agent, **settings)


def constant(network, *outputs):
    network.layers[0].weight.data.zero_()
    network.layers[0].bias.data.copy_(torch.tensor(outputs))


def learned(updater, action, reward=1.0, discount=0.5, lr=0.0, **masks):
    """The metrics of one gradient step on one row."""
    columns = dict.fromkeys(("observation", "next_observation"), np.zeros((1, 2), np.float32))
    columns |= {name: np.array([mask], bool) for name, mask in masks.items()}
    batch = Batch(columns | {"action": np.asarray(action)[None], "reward": np.float32([reward])})
    sample = Sample(batch, batch, batch.reward, np.float32([discount]))
    with torch.no_grad():
        sample.bootstrap = updater.bootstrap(sample)
    return {key: torch.as_tensor(it).item() for key, it in updater.learn(sample, lr).items()}


def test_tqc_truncates_the_pooled_atoms_in_its_target_and_none_for_its_policy():
    tqc = made(REALS, "squashed", "tqc", quantiles=3, drop=1, temperature=1e-12)
    for critics in (tqc.critics, tqc.lagging_critics.net):
        constant(critics.nets[0], 1, 2, 3)
        constant(critics.nets[1], 4, 7, 9)
    metrics = learned(tqc, np.float32([0]))
    # Cutting each critic by itself would keep 1, 2, 4 and 7.
    assert metrics["value"] == pytest.approx(1 + 0.5 * (1 + 2 + 3 + 4) / 4)
    assert metrics["policy_loss"] == pytest.approx(-26 / 6)


def test_tqcs_target_pays_for_entropy(monkeypatch):
    tqc = made(REALS, "squashed", "tqc", quantiles=1, drop=0, critic_count=1, temperature=0.5)
    constant(tqc.lagging_critics.net.nets[0], 3)
    monkeypatch.setattr(tqc.agent, "sample", lambda *_: (torch.zeros(1, 1), torch.tensor([-2.0])))
    assert learned(tqc, np.float32([0]))["value"] == pytest.approx(1 + 0.5 * (3 + 0.5 * 2))


@pytest.mark.parametrize(
    ("double", "masks", "atoms"), [(False, {}, (2, 4)), (True, {}, (-4, 6)), (False, {"next_mask": (0, 1)}, (-4, 6))]
)
def test_qrdqn_bootstraps_from_the_allowed_action_with_the_best_mean(double, masks, atoms):
    qrdqn = made(gym.spaces.Discrete(2), "quantiles", "qrdqn", {"quantiles": 2}, double=double)
    constant(qrdqn.agent.head, 0, 0, 1, 1)
    constant(qrdqn.lagging.net.head, 2, 4, -4, 6)
    metrics, targets = learned(qrdqn, 0, **masks), 1 + 0.5 * np.array(atoms)
    assert metrics["value"] == pytest.approx(targets.mean())
    # Both quantiles are 0, and their fractions sum to 1. Each target is at least 1 away.
    assert metrics["value_loss"] == pytest.approx((abs(targets) - 0.5).mean())


def test_dueling_quantiles_are_the_states_plus_centred_advantages():
    agent = made(gym.spaces.Discrete(2), "quantiles", "qrdqn", {"quantiles": 2, "dueling": True}).agent
    constant(agent.head, 10, 20, 1, 2, 3, 8)
    assert agent.quantiles(torch.zeros(1, 2)).tolist() == [[[9, 17], [11, 23]]]


def test_qrdqn_learns_the_quantiles_of_a_random_reward():
    qrdqn = made(gym.spaces.Discrete(1), "quantiles", "qrdqn", {"quantiles": 2})
    columns = dict.fromkeys(("observation", "next_observation"), np.zeros((101, 2), np.float32))
    batch = Batch(columns | {"action": np.zeros(101, int), "reward": np.arange(101, dtype=np.float32)})
    for lr in np.linspace(3, 0, 150):
        qrdqn.learn(Sample(batch, batch, batch.reward, 0 * batch.reward, None, torch.zeros(101, 1, 2)), lr)
    assert qrdqn.agent.quantiles(torch.zeros(1, 2)).flatten().tolist() == pytest.approx([25, 75], abs=1)


def discrete_sac(**settings):
    """The policy's first two options have the chances 1 to 3, and the lower critic values them at 1 and 2."""
    sac = made(gym.spaces.Discrete(3), "squashed", "sac", temperature=0.5, **settings)
    constant(sac.agent.head, 0, math.log(3), 5)
    for critics in (sac.critics, sac.lagging_critics.net):
        constant(critics.nets[0], 1, 6, 100)
        constant(critics.nets[1], 4, 2, 100)
    return sac


def test_discrete_sac_has_the_known_soft_value_and_a_masked_action_adds_nothing():
    metrics = learned(discrete_sac(), 1, reward=0, discount=1, mask=(1, 1, 0), next_mask=(1, 1, 0))
    assert (metrics["value"], metrics["policy_loss"]) == pytest.approx((2.03117, -2.03117), abs=1e-5)
    assert metrics["value_loss"] == pytest.approx((6 - 2.03117) ** 2 + (2 - 2.03117) ** 2, abs=1e-4)


def test_a_discrete_critic_moves_only_the_value_of_the_action_that_was_taken():
    learned(sac := discrete_sac(), 1, reward=0, discount=0, lr=0.5)
    assert sac.critics(torch.zeros(1, 2), None)[0].tolist() == [pytest.approx([1, 5.5, 100])]


@pytest.mark.parametrize(("mask", "target", "change"), [((1, 0, 0), None, 0), ((1, 1, 0), 0.8, -1), ((1, 1, 0), 1, 1)])
def test_a_mask_lowers_the_target_entropy_with_the_largest(mask, target, change):
    # The entropy of two options is 0.562. The targets become 0.505 and 0.631, by the factor log 2 / log 3.
    learned(sac := discrete_sac(target_entropy=target), 0, lr=1, mask=mask)
    assert sac.log_temperature.item() == pytest.approx(math.log(0.5) + change, abs=1e-4)


@pytest.mark.parametrize(
    ("actions", "updater", "settings", "words"),
    [
        (gym.spaces.Discrete(2), "sac", {"target_entropy": -1}, "between 0 and 0.693"),
        (gym.spaces.Discrete(2), "sac", {"target_entropy": 0.7}, "between 0 and 0.693"),
        (gym.spaces.Discrete(2), "tqc", {}, "updater=tqc takes continuous actions"),
        (REALS, "tqc", {"quantiles": 2}, "updater.drop=2 would leave none"),
    ],
)
def test_what_cannot_work_is_refused(actions, updater, settings, words):
    with pytest.raises(runner.InputError, match=words):
        made(actions, "squashed", updater, **settings)


def test_an_agent_whose_samples_of_discrete_actions_have_gradients_is_not_refused():
    class Relaxed(runner.Agent):
        actions = ("discrete",)

    class Mine(runner.ReplayUpdater[runner.ReparameterisedPolicy]):
        pass

    assert action_kinds(Relaxed, Mine) == ["discrete"]
    assert action_kinds(Squashed, Mine) == ["continuous"]
    assert action_kinds(Relaxed, TQC) == []


@pytest.mark.parametrize(
    ("words", "preset"),
    [
        ((), "sac_cartpole"),
        (("env.id=Pendulum-v1",), "none"),
        (("env.wrappers=[gymnasium.wrappers:TransformAction]",), "none"),
    ],
)
def test_sacs_preset_for_the_default_task_leaves_another_task_alone(words, preset):
    assert runner.compose(["agent=sac", *words]).plain()["preset"] == preset
