import copy

import numpy as np
import pytest
import torch
from probing import CONTINUOUS, ON_POLICY, PLUGINS, SPYING, VALID, probe, series, small, spy
from support import toy, train

import runner
from runner.toolkit import Rollout
from runner_plugins.algorithms.trpo import conjugate_gradient

ALWAYS = {("ppo", "threaded"), ("a2c", "steps"), ("trpo", "episodes"), ("reinforce", "episodes"), ("dqn", "pool")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "trainer"), [pytest.param(*pair, marks=() if pair in ALWAYS else pytest.mark.slow) for pair in VALID]
)
def test_every_critic_learns_10_in_every_trainer_when_only_a_time_limit_ends_episodes(agent, trainer):
    # Were the limit terminal, no value could be above 4.1.
    task = (*toy("Constant"), "env.max_episode_steps=5", f"env.kwargs.continuous={agent in CONTINUOUS}")
    if agent in ON_POLICY:
        own = ("updater.horizon=5", "steps=3000", "agent.normalise=false", "reward.env.scale=false")
    else:
        own = ("steps=2000",) if agent == "crossq" else ("steps=2000", "updater.tau=0.5", "updater.target_every=null")
        soft = agent in ("sac", "tqc", "crossq", "droq")
        own += ("updater.temperature=1e-9", "updater.learn_temperature=false") if soft else ()
    run = train(*small(agent, trainer), *task, *own, "updater.gamma=0.9", "updater.lr=linear:0.04:0", "log_every=100")
    assert series(run, "train/value")[-1] == pytest.approx(10, abs=0.3)


@pytest.mark.matrix
@pytest.mark.parametrize("agent", ON_POLICY)
def test_an_updater_learns_from_the_reward_signals_and_trains_auxiliary_heads(agent):
    task = (*small(agent), *toy("Constant"), "env.kwargs.length=1", "updater.lr=0.1", "log_every=1")
    # The trust region bounds each of TRPO's steps, and the auxiliary loss takes a share of it.
    task += ("steps=1600" if agent == "trpo" else "steps=640",)
    for weight, best in ((1, 0), (-1, 1)):
        run = train(*task, PLUGINS, "reward=[spy]", f"reward.spy.weight={weight}", "aux=[seven]", "encoder=mlp")
        assert (spy().seen[-1].action == best).mean() > 0.8
        errors = series(run, "aux/seven/error")
        assert errors[-1] < errors[0] / 2


def test_auxiliary_losses_shape_the_encoder_inside_the_trust_region():
    task = (*small("trpo"), "env=cartpole", "encoder=mlp", "updates=1", PLUGINS, "aux=[seven]")
    on, off = (train(*task, f"aux.seven.weight={weight}").record["weights_sha256"] for weight in (1, 0))
    assert on != off


def test_reinforce_without_a_baseline_weighs_each_step_by_its_return():
    # Rewards 1, 2, 3 give the returns 5.23, 4.7 and 3, and the first policy is within 1% of a coin's.
    settings = ("updater.baseline=false", "updater.standardise=false", "updater.gamma=0.9", "reward.env.scale=false")
    run = train(*small("reinforce"), *toy("Clock"), *settings, "updates=1")
    assert series(run, "train/policy_loss") == [pytest.approx(np.mean([5.23, 4.7, 3]) * np.log(2), rel=0.02)]


@pytest.mark.parametrize("agent", ["ppo", "trpo"])
def test_a_batch_of_65_in_minibatches_of_64_gives_no_nan(agent):
    run = train(*small(agent), "env.copies=1", "updater.horizon=65", "updater.batch_size=64", "updates=2")
    assert np.isfinite(series(run, "train/value_loss") + series(run, "train/policy_loss")).all()


class Divergence:
    """Measures each update's KL divergence with torch's own distributions."""

    def __init__(self):
        self.found, self.unchanged = [], []

    @runner.hookimpl
    def before_update(self):
        self.before = copy.deepcopy(spy().agent)

    @runner.hookimpl
    def after_update(self):
        agents, batch = (self.before, spy().agent), Rollout(spy().seen[-1])
        with torch.no_grad():
            outputs = [agent.head(agent.features(batch)) for agent in agents]
            if hasattr(self.before, "log_std"):
                pair = map(torch.distributions.Normal, outputs, [agent.log_std.exp() for agent in agents])
            else:
                pair = (torch.distributions.Categorical(logits=logits) for logits in outputs)
            self.found.append(float(torch.distributions.kl_divergence(*pair).mean()))
        self.unchanged.append(all(map(torch.equal, *(agent.parameters() for agent in agents))))


@pytest.mark.parametrize("task", [("env=cartpole",), ("env=pendulum", "encoder=mlp")], ids=["choices", "continuous"])
def test_every_trpo_step_is_within_the_kl_limit_and_uses_it(task):
    meter, settings = Divergence(), ("updater.max_kl=0.02", "updater.damping=1e-3", "agent.normalise=false")
    train(*small("trpo"), *task, *SPYING, *settings, "updates=12", callbacks=[meter])
    assert max(meter.found) <= 0.02 + 1e-6
    assert np.median(meter.found) > 0.005


def test_a_failed_line_search_leaves_the_weights_unchanged():
    # With one length to try and no damping, the quadratic model often overshoots the limit.
    meter, settings = Divergence(), ("updater.backtracks=1", "updater.damping=0", "agent.normalise=false")
    run = train(*small("trpo"), "env=pendulum", *SPYING, *settings, "updates=12", "log_every=1", callbacks=[meter])
    assert meter.unchanged == [not accepted for accepted in series(run, "train/accepted")]
    assert any(meter.unchanged)


def test_conjugate_gradient_solves_a_linear_system():
    matrix = torch.tensor([[4.0, 1], [1, 3]])
    assert conjugate_gradient(matrix.mv, torch.tensor([1.0, 2]), 10).tolist() == pytest.approx([1 / 11, 7 / 11])
    assert conjugate_gradient(matrix.mv, torch.zeros(2), 10).tolist() == [0, 0]


@pytest.mark.matrix
@pytest.mark.parametrize("agent", ["a2c", "trpo", "reinforce"])
def test_masks_are_honoured_in_training_and_evaluation(agent):
    task = (*small(agent), *probe("Recall", masked=True), "steps=200", "evaluator.episodes=10")
    assert train(*task).record["status"] == "finished"
    with pytest.raises(AssertionError, match="forbidden"):
        train(*task, "env.masks=false")
