"""`exploration=sde`. Stable-Baselines3's own distribution says what the numbers must be."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from probing import small
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from support import fingerprint, in_pieces, train

import runner
from runner.toolkit import MLP, Adam, plain_torch

VECTORS, ACTIONS = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Box(-1, 1, (2,))
SEEN = np.random.default_rng(0).uniform(-1, 1, (6, 3)).astype(np.float32)


def make(name, actions=ACTIONS, network=None, **settings):
    """An agent in which each entry of the noise matrix has a spread of its own."""
    context = runner.make_context(VECTORS, actions, exploration={"name": "sde", **settings})
    agent = context.make("agent", name, **{"hidden": [8, 5]} | (network or {}))
    with torch.no_grad():
        agent.sde.log_std.uniform_(-2, -1)
    return agent


def oracle(agent, seen):
    """Its distribution before any tanh, over plain copies of the agent's layers, and the copies' parameters."""
    twin, hidden = copy.deepcopy(agent), torch.tensor(seen)
    squashed = hasattr(agent, "sample")
    for layer in twin.head.layers[:-1]:
        hidden = layer(hidden).relu() if squashed else layer(hidden).tanh()
    mean = twin.head.layers[-1](hidden)
    theirs = StateDependentNoiseDistribution(2, squash_output=squashed, learn_features=squashed)
    theirs.proba_distribution(mean.clamp(-2, 2) if squashed else mean, twin.sde.log_std, hidden)
    return theirs, list(twin.parameters())


def assert_same_gradients(agent, loss, parameters, expected):
    expected.backward()
    Adam(agent).minimise(loss(), 0.0)
    for own, other in zip(agent.parameters(), parameters, strict=True):
        torch.testing.assert_close(own.grad, other.grad, atol=1e-4, rtol=1e-3)


def actions_over(agent, steps, seen, library=np):
    """`[step, copy, action]`, where the observations stand still."""
    memory, rng = library.zeros((len(seen), agent.noise_size), dtype=library.float32), np.random.default_rng(0)
    return np.stack([np.asarray(agent.act(library.asarray(seen), memory, None, rng)[0]) for _ in range(steps)])


def test_ppos_log_probabilities_entropy_and_gradients_are_those_of_stable_baselines3():
    agent = make("stochastic")
    action, extras = agent.act(SEEN, None, None, np.random.default_rng(0))
    theirs, parameters = oracle(agent, SEEN)
    log_prob = theirs.log_prob(torch.tensor(action))
    np.testing.assert_allclose(extras["log_prob"], log_prob.detach(), atol=1e-5)

    def loss():
        policy = agent.distribution(torch.tensor(SEEN))
        torch.testing.assert_close(policy.entropy(), theirs.entropy())
        return policy.log_prob(action).mean() + 0.3 * policy.entropy().mean()

    assert_same_gradients(agent, loss, parameters, log_prob.mean() + 0.3 * theirs.entropy().mean())


@pytest.mark.parametrize("mode", [torch.enable_grad, plain_torch], ids=["closed", "plain"])
def test_sacs_samples_log_probabilities_and_gradients_are_those_of_stable_baselines3(mode):
    agent = make("squashed")
    with torch.no_grad():
        # The first mean is beyond the cut.
        agent.head.layers[-1].bias[0] = 4
    theirs, parameters = oracle(agent, SEEN)
    draws = torch.tensor(np.random.default_rng(1).standard_normal((6, 2), np.float32))
    action = (theirs.distribution.mean + theirs.distribution.stddev * draws).tanh()
    log_prob = theirs.log_prob(action)
    np.testing.assert_allclose(agent.act(SEEN)[0], theirs.mode().detach(), atol=1e-6)

    def loss():
        with mode():
            found = agent.sample(torch.tensor(SEEN), np.random.default_rng(1))
        torch.testing.assert_close(found, (action, log_prob), atol=1e-3, rtol=0)
        return found[0].mean() + found[1].mean()

    assert_same_gradients(agent, loss, parameters, action.mean() + log_prob.mean())


@pytest.mark.parametrize("library", [np, torch], ids=["arrays", "tensors"])
@pytest.mark.parametrize("name", ["stochastic", "squashed"])
def test_each_copy_keeps_a_matrix_of_its_own_whose_noise_has_the_spread_that_updates_assume(name, library):
    agent, seen = make(name, every=3), SEEN[:1].repeat(4000, 0)
    actions = actions_over(agent, 7, seen, library)
    assert (actions[1:] != actions[:-1]).any((1, 2)).tolist() == [False, False, True, False, False, True]
    normal = oracle(agent, seen[:1])[0].distribution
    raw = np.arctanh(actions[3]) if name == "squashed" else actions[3]
    scores = (raw - normal.mean.numpy(force=True)) / normal.stddev.numpy(force=True)
    np.testing.assert_allclose([scores.mean(0), scores.std(0)], [[0, 0], [1, 1]], atol=0.06)


def test_the_noise_is_linear_in_the_state_and_only_a_copy_whose_episode_starts_gets_new():
    agent, rng = make("stochastic", network={"hidden": []}, every=None), np.random.default_rng(0)
    memory = np.zeros((len(SEEN), agent.noise_size), np.float32)

    def noise(seen):
        return agent.act(seen, memory, None, rng)[0] - agent.act(seen)[0]

    first = noise(SEEN)
    np.testing.assert_allclose(noise(-0.5 * SEEN), -0.5 * first, atol=1e-6)
    memory[2] = 0
    assert np.flatnonzero(abs(noise(SEEN) - first).max(1) > 1e-6).tolist() == [2]


def test_with_mixed_actions_the_choices_are_still_drawn_at_each_step():
    agent = make("stochastic", gym.spaces.Tuple([gym.spaces.Discrete(3), ACTIONS]), every=40)
    actions = actions_over(agent, 40, SEEN[:1])[:, 0]
    assert (set(actions[:, 0]), len(np.unique(actions[:, 1:], axis=0))) == ({0, 1, 2}, 1)
    assert (actions[0, 1:] != agent.act(SEEN[:1])[0][0, 1:]).all()


@pytest.mark.parametrize(("in_warmup", "different"), [(False, 4), (True, 1)])
def test_the_warm_up_is_random_unless_it_is_to_use_the_noise(in_warmup, different):
    agent = make("squashed", in_warmup=in_warmup)
    agent.warm_up(True)
    assert len(np.unique(actions_over(agent, 4, SEEN[:1]), axis=0)) == different


@pytest.mark.parametrize("options", [{}, {"activation": "silu", "layer_norm": True}])
def test_the_halves_of_a_network_make_the_whole_also_after_its_weights_have_moved(options):
    whole, inputs = MLP(3, [8, 5], 2, **options), torch.tensor(SEEN)
    hidden, output = whole.halves()
    assert hidden(inputs).shape == (6, 5)
    Adam(whole).minimise(whole(inputs).sum(), 0.1)
    torch.testing.assert_close(output(hidden(inputs)), whole(inputs))


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("agent", "trainer", "more"),
    [
        ("ppo", "steps", ("encoder=lstm",)),
        ("sac", "steps", ()),
        pytest.param("sac", "threaded", (), marks=pytest.mark.slow),
        pytest.param("ppo", "pool", (), marks=pytest.mark.slow),
        pytest.param("trpo", "episodes", (), marks=pytest.mark.slow),
    ],
)
def test_a_matrix_that_is_in_use_resumes_exactly(agent, trainer, more):
    settings = (*small(agent, trainer), "env=pendulum", "env.max_episode_steps=25", "steps=128", *more)
    settings += ("exploration=sde", "exploration.every=7")
    assert fingerprint(in_pieces(*settings, "run_dir=a", stop_after=70)) == fingerprint(train(*settings, "run_dir=b"))


def two_layers(in_features, out_features):
    return torch.nn.Sequential(torch.nn.Linear(in_features, 7), torch.nn.Sigmoid(), torch.nn.Linear(7, out_features))


@pytest.mark.parametrize("name", ["stochastic", "squashed"])
def test_the_noise_of_a_users_network_comes_from_its_last_hidden_layer(name):
    context = runner.make_context(VECTORS, ACTIONS, exploration="sde")
    agent, origin = context.make("agent", name, network=f"{__file__}:two_layers"), torch.zeros(4, 3)
    hidden, mean = agent.sde.split(agent.head, origin)
    assert torch.equal(hidden, agent.head.module[:2](origin))
    assert torch.equal(mean, agent.head(origin))
    # Noise that was linear in the observation would vanish here.
    assert agent.sde.noise(hidden, None, np.random.default_rng(0)).all()
    assert not agent.head.module[-1]._forward_pre_hooks


def test_a_network_without_a_linear_layer_is_refused():
    context = runner.make_context(ACTIONS, ACTIONS, exploration="sde")
    with pytest.raises(runner.InputError, match=r"last nn\.Linear"):
        context.make("agent", "squashed", network="torch.nn.Tanh")


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "sac"])
@pytest.mark.parametrize("network", [(), ("agent.network=torch.nn.Linear",)], ids=["built-in", "own"])
def test_the_spread_is_learned_and_a_saved_or_exported_policy_has_no_noise(agent, network):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train(*small(agent), "env=pendulum", "steps=64", "exploration=sde", "exploration.log_std=-1", *network)
    policy = runner.load_policy(run.dir, plugins=["torch.nn:Linear"] if network else [])
    assert (policy.agent.sde.log_std != -1).any()
    greedy = policy.act_batch(SEEN)
    assert (policy.act_batch(SEEN, deterministic=False) != greedy).any()
    runner.export(run, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: SEEN})[0], greedy, atol=1e-5)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("agent=ppo", "env=cartpole"), "continuous actions, and this env has Discrete"),
        (("agent=td3",), "needs an exploration that works on its actions"),
        (("agent=ppo", "agent.log_std=-1"), "agent.log_std has no effect"),
        (("agent=ppo", "exploration.clip_mean=3"), "clip_mean has no effect"),
        (("agent=ppo", "exploration.in_warmup=true"), "in_warmup has no effect"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(arguments, words, tmp_path):
    with pytest.raises(runner.InputError, match=words):
        train(*arguments, "exploration=sde", *["env=pendulum"] * ("env=cartpole" not in arguments))
    assert not list(tmp_path.iterdir())


def test_an_agent_that_would_ignore_it_is_refused():
    class Own(runner.Agent):
        pass

    with pytest.raises(runner.InputError, match="agent=Own has no place for it"):
        Own(Own.Settings(), runner.make_context(VECTORS, ACTIONS, exploration="sde"))


@pytest.mark.slow
def test_sac_reaches_the_flag_of_mountain_car_with_it_and_not_without():
    task = (
        "agent=sac",
        "env=mountaincar_continuous",
        "preset=sac_mountaincar_continuous_sde",
        "evaluator.episodes=100",
    )
    means = [train(*task, f"seed={seed}").record["eval"]["mean"] for seed in range(100, 103)]
    assert sorted(means)[1] >= 90
    assert train(*task, "exploration=own", "seed=100").record["eval"]["mean"] < 10
