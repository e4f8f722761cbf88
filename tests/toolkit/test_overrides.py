"""What a reader overrides, patches, edits or hooks is what runs: in acting, learning, scoring and export."""

import inspect
import types

import gymnasium as gym
import numpy as np
import pytest
import torch

import runner
from runner import toolkit
from runner.toolkit import MLP, Adam, Batch, Categorical, Gaussian, ValueCritic, distributions, plain_torch
from runner.toolkit.mlp import lazily

ROWS = np.random.default_rng(0).standard_normal((64, 3), np.float32)
CHOICE, REALS = gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,))
WAYS = ["a subclass", "a patch of the class", "a patch of the object"]


def make(name, space, **parts):
    return runner.make_context(gym.spaces.Box(-9, 9, (3,)), space, **parts).make("agent", name)


def override(monkeypatch, way, owner, name, change):
    """Pass the result of the method `name` through `change`."""
    original = getattr(cls := type(owner), name)

    def method(self, *arguments):
        return change(original(self, *arguments))

    if way == "a subclass":
        owner.__class__ = type("Mine", (cls,), {name: method})
    elif way == "a patch of the class":
        monkeypatch.setattr(cls, name, method)
    elif way == "a patch of the object":
        setattr(owner, name, types.MethodType(method, owner))
    elif way == "a hook":
        owner.register_forward_hook(lambda module, inputs, output: change(output))
    else:
        hooks = torch.nn.modules.module._global_forward_hooks
        monkeypatch.setitem(hooks, -1, lambda module, inputs, output: change(output) if module is owner else None)


def uses(agent):
    """What exploring, scoring, export and learning make of ROWS."""
    with plain_torch():
        exported = agent.greedy(agent.encoder(torch.tensor(ROWS)), None)
    features = agent.features(Batch({"observation": ROWS, "reward": ROWS[:, 0]}))
    if hasattr(agent, "distribution"):
        loss = toolkit.policy_gradient(agent.distribution(features), np.zeros(64, int), np.ones(64, np.float32))
    else:
        loss = toolkit.huber(agent.values(features), ROWS[:, 0], column=np.zeros(64, int))
    loss.backward()
    explored = agent.act(ROWS, rng=np.random.default_rng(0))[0]
    return explored, agent.act(ROWS)[0], exported.numpy(), agent.head.layers[-1].bias.grad.numpy()


@pytest.mark.parametrize("way", [*WAYS, "a hook", "a global hook"])
@pytest.mark.parametrize("name", ["stochastic", "action_values"])
def test_a_changed_network_is_the_one_that_acts_learns_is_scored_and_is_exported(monkeypatch, name, way):
    greedy = {"exploration": {"name": "epsilon_greedy", "epsilon": 0}} if name == "action_values" else {}
    agent = make(name, CHOICE, **greedy)
    override(monkeypatch, way, agent.head, "forward", lambda out: out * torch.tensor([0, 1, 1]) + torch.eye(3)[2] * 99)
    *actions, gradient = uses(agent)
    assert all((it == 2).all() for it in actions)
    assert gradient[0] == 0


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("method", ["prepare", "rescale", "distribution", "greedy", "explore"])
def test_an_agents_changed_method_is_the_one_that_acts(monkeypatch, method, way):
    agent, heard = make("stochastic", CHOICE), []
    override(monkeypatch, way, agent, method, lambda result: heard.append(method) or result)
    agent.act(ROWS, rng=np.random.default_rng(0))
    agent.act(ROWS)
    assert len(heard) == (1 if method in ("greedy", "explore") else 2)


@pytest.mark.parametrize("edit", [lambda out: 3 * out, lambda out: out.mul_(3)])
def test_code_that_is_edited_to_work_on_a_networks_output_keeps_its_gradient(edit):
    mlp, inputs = MLP(3, [4], 1), torch.tensor(ROWS)
    toolkit.squared_error(lazily(mlp, lambda: edit(mlp(inputs))), ROWS[:, 0]).backward()
    errors = 3 * mlp.plain(inputs)[:, 0] - inputs[:, 0]
    assert mlp.layers[-1].bias.grad.item() == pytest.approx(6 * errors.mean().item(), rel=1e-4)


POLICIES = {
    "categorical": (lambda out, module=distributions: module.Categorical(out), np.zeros(64, int)),
    "gaussian": (lambda out, module=distributions: module.Gaussian(out, torch.zeros(3)), ROWS),
}


def assert_losses_and_samples_follow(policy, action):
    log_prob, ones = policy.log_prob(action), np.ones(64, np.float32)
    assert toolkit.policy_gradient(policy, action, ones).item() == pytest.approx(-log_prob.mean().item())
    assert toolkit.clipped_surrogate(policy, action, log_prob, ones, 0.2).item() == pytest.approx(-1)
    assert toolkit.mean_entropy(policy).item() == pytest.approx(policy.entropy().sum().item() / 64)
    drawn, log_prob = policy.sample(np.random.default_rng(0))
    assert log_prob == pytest.approx(toolkit.array(policy.log_prob(drawn)), rel=1e-5)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("method", ["log_prob", "entropy"])
@pytest.mark.parametrize("kind", POLICIES)
def test_a_distributions_changed_method_is_the_one_in_losses_and_samples(monkeypatch, kind, method, way):
    over, action = POLICIES[kind]
    override(monkeypatch, way, policy := over(torch.tensor(ROWS, requires_grad=True)), method, lambda rows: 2 * rows)
    assert_losses_and_samples_follow(policy, action)


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("categorical", "self.masked_logits().log_softmax(-1)"),
        ("categorical", "-(log_probs.exp() * log_probs).sum(-1)"),
        ("gaussian", "(-0.5 * score.square()"),
    ],
)
def test_an_edit_of_a_distributions_source_is_the_one_in_losses_and_samples(kind, line):
    source, edited = inspect.getsource(distributions), types.ModuleType("edited")
    assert f"return {line}" in source
    exec(source.replace(f"return {line}", f"return 2 * {line}"), vars(edited))
    over, action = POLICIES[kind]
    assert_losses_and_samples_follow(over(torch.tensor(ROWS, requires_grad=True), edited), action)


@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize(("cls", "space"), [(Categorical, CHOICE), (Gaussian, REALS)])
def test_a_changed_sample_is_the_one_that_explores(monkeypatch, cls, space, way):
    agent = make("stochastic", space)
    if way == "a patch of the class":
        monkeypatch.setattr(cls, "sample", lambda self, rng: ("mine", 0))
    else:
        override(
            monkeypatch, way, agent, "distribution", lambda it: vars(it).update(sample=lambda _: ("mine", 0)) or it
        )
    assert agent.act(ROWS, rng=np.random.default_rng(0))[0] == "mine"


@pytest.mark.parametrize(
    ("method", "way"), [("forward", "a hook"), *[(m, w) for m in ("forward", "given") for w in WAYS]]
)
def test_a_changed_critic_is_the_one_that_values_and_learns(monkeypatch, method, way):
    critic = ValueCritic(make("stochastic", CHOICE))
    batch, optimiser = Batch({"observation": ROWS, "reward": ROWS[:, 0], "target": ROWS[:, 1]}), Adam(critic)
    values = 3 * MLP.plain(critic, torch.tensor(ROWS)).detach()[:, 0].numpy()
    override(monkeypatch, way, critic, method, lambda out: 3 * out)
    assert toolkit.array(critic.of(batch))[:, 0] == pytest.approx(values, abs=1e-5)
    optimiser.minimise(critic.loss(torch.tensor(ROWS), batch), 0.0)
    assert critic.layers[-1].bias.grad.item() == pytest.approx(6 * (values - ROWS[:, 1]).mean(), rel=1e-4)
