"""Each fast piece gives what its plain torch twin gives."""

import copy
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import runner
from runner import toolkit
from runner.toolkit import MLP, Adam, Categorical, Gaussian, Joint, Loss, kernels, plain_torch

ROWS = 33


def close(found, expected):
    torch.testing.assert_close(torch.as_tensor(found), torch.as_tensor(expected), rtol=2e-4, atol=2e-6)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_kernels_are_compiled_where_there_is_a_compiler():
    assert kernels.COMPILED


@given(st.integers(0, 40), st.integers(1, 70), st.integers(0, 2), st.sampled_from([1e-3, 1, 30]))
def test_compiled_kernels_agree_with_numpy(rows, width, kind, scale):
    def results(activate, through, softmax):
        values, gradient, total = scale * normal(rows, width), normal(rows, width, seed=1), np.ones(width, "f4")
        logits, probs = values.copy(), np.empty_like(values)
        activate(values, scale * normal(width), kind)
        through(gradient, values, total, kind)
        softmax(logits, probs, width)
        return values, gradient, total, logits, probs

    plain = results(kernels.numpy_activate, kernels.numpy_through, kernels.numpy_softmax)
    for found, expected in zip(results(kernels.activate, kernels.through, kernels.softmax), plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", [kernels.TANH, kernels.RELU])
def test_activations_pass_nan_on(kind):
    values = np.full((2, 19), np.nan, np.float32)
    kernels.activate(values, np.zeros(19, np.float32), kind)
    assert np.isnan(values).all()


def make_mlp(activation, hidden, outputs):
    torch.manual_seed(0)
    mlp = MLP(5, hidden, outputs, activation)
    for layer in mlp.layers[: len(hidden)]:
        layer.bias.data[::2] = -20 if activation == "relu" else 0.5
    return mlp


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(("hidden", "outputs"), [([], 3), ([8, 7], 1), ([8], None), ([128, 128], 2)])
def test_the_mlp_node_has_the_first_and_second_derivatives_of_plain_torch(activation, hidden, outputs):
    mlp, inputs = make_mlp(activation, hidden, outputs), torch.tensor(normal(ROWS, 5), requires_grad=True)
    sources = [inputs, *mlp.parameters()]

    def derivatives(forward):
        output = forward(inputs)
        first = torch.autograd.grad(output.sin().mean(), sources)
        again = torch.autograd.grad(forward(inputs).sin().mean(), sources, create_graph=True)
        return output, *first, *torch.autograd.grad(sum(it.square().sum() for it in again), sources)

    for found, expected in zip(derivatives(mlp), derivatives(mlp.plain), strict=True):
        close(found, expected)


CHOICE = np.random.default_rng(0).integers(3, size=ROWS)
MASK = (normal(ROWS, 4) > 0) | (np.arange(4) == CHOICE[:, None])
TARGET, WEIGHT = 2 * normal(ROWS, seed=2), abs(normal(ROWS, seed=3))
POLICIES = {
    "categorical": (lambda out, log_std: Categorical(out), CHOICE),
    "masked": (lambda out, log_std: Categorical(out, MASK), CHOICE),
    "gaussian": (Gaussian, normal(ROWS, 4) / 3),
}


def policy_losses(make, action):
    def surrogate(out, log_std):
        old = make(out, log_std).log_prob(action).numpy(force=True) + normal(ROWS) / 4
        return toolkit.clipped_surrogate(make(out, log_std), action, old, TARGET, 0.2)

    return {
        "surrogate": surrogate,
        "gradient": lambda *outputs: toolkit.policy_gradient(make(*outputs), action, TARGET),
        "entropy": lambda *outputs: -0.3 * toolkit.mean_entropy(make(*outputs)),
    }


LOSSES = {f"{name} {kind}": it for name, pair in POLICIES.items() for kind, it in policy_losses(*pair).items()} | {
    "huber": lambda out, _: toolkit.huber(out, TARGET, column=CHOICE, weight=WEIGHT),
    "squared": lambda out, _: toolkit.squared_error(out[:, :1], TARGET),
    "lowest": lambda out, _: toolkit.mean_lowest(out[:, :1], out[:, 1:2]),
    "mixed": lambda out, log_std: out.square().mean() - 2 * toolkit.mean(out) + toolkit.mean(log_std),
}


@pytest.mark.parametrize("name", LOSSES)
def test_closed_form_losses_have_the_value_and_gradient_of_autograd(name):
    def value_and_gradient():
        encoder, head = make_mlp("relu", [5], None), make_mlp("tanh", [8], 4)
        log_std = torch.nn.Parameter(torch.tensor(normal(4) / 4))
        optimiser = Adam(encoder, head, log_std)
        loss = LOSSES[name](head(encoder(torch.tensor(normal(ROWS, 5)))), log_std)
        optimiser.minimise(loss, 0.0)
        assert optimiser.gradient.any()
        return float(loss), optimiser.gradient

    fast = value_and_gradient()
    with plain_torch():
        close(fast[0], (plain := value_and_gradient())[0])
    close(fast[1], plain[1])


def test_a_policy_gets_the_gradient_of_the_lower_critic():
    def gradient():
        policy, one, other = make_mlp("tanh", [8], 5), make_mlp("relu", [128, 128], 1), MLP(5, [8], 1)
        action = policy(torch.tensor(normal(ROWS, 5))).mul(9).tanh()
        other.layers[-1].bias.data += (one(action) - other(action)).mean().detach()
        assert 0 < (one(action) < other(action)).sum() < ROWS
        optimiser = Adam(policy)
        optimiser.minimise(toolkit.mean_lowest(one(action), other(action)), 0.0)
        assert all(parameter.grad is None for parameter in one.parameters())
        return optimiser.gradient

    fast = gradient()
    with plain_torch():
        close(fast, gradient())


def test_flat_adam_takes_the_steps_of_torch_adam():
    ours, inputs = make_mlp("tanh", [8], 2), torch.tensor(normal(ROWS, 5))
    theirs = copy.deepcopy(ours)
    flat, standard = Adam(ours, eps=1e-5, max_norm=0.1), torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for _ in range(20):
        flat.minimise(ours(inputs).square().mean(), 0.01)
        standard.zero_grad()
        theirs.plain(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.1)
        standard.step()
    close(ours(inputs), theirs.plain(inputs))


def test_a_loss_that_is_not_finite_changes_no_weight():
    optimiser = Adam(mlp := make_mlp("tanh", [8], 1))
    before = optimiser.flat.clone()
    with pytest.raises(runner.RunError, match="not finite"):
        optimiser.minimise(toolkit.squared_error(mlp(torch.ones(2, 5)), np.array([1, np.nan], "f4")), 0.1)
    assert torch.equal(optimiser.flat, before)


def test_a_parameter_cannot_have_two_optimisers():
    Adam(mlp := make_mlp("tanh", [8], 1))
    with pytest.raises(ValueError, match="two optimisers"):
        Adam(mlp)


def test_distributions_agree_with_torchs_own():
    outputs, other, log_std = (
        torch.tensor(normal(*shape, seed=seed)) for seed, shape in enumerate([(ROWS, 4), (ROWS, 4), (4,)])
    )
    known = torch.distributions
    pairs = [
        (lambda it: Categorical(it), lambda it: known.Categorical(logits=it)),
        (
            lambda it: Gaussian(it, log_std + it[0]),
            lambda it: known.Independent(known.Normal(it, (log_std + it[0]).exp()), 1),
        ),
    ]
    for ours, theirs in pairs:
        action, log_prob = ours(outputs).sample(np.random.default_rng(0))
        close(log_prob, theirs(outputs).log_prob(torch.tensor(action)))
        close(ours(outputs).log_prob(action), log_prob)
        close(ours(outputs).entropy(), theirs(outputs).entropy())
        close(ours(outputs).kl(ours(other)), known.kl_divergence(theirs(outputs), theirs(other)))
    joint = Joint([ours(outputs) for ours, _ in pairs])
    action, log_prob = joint.sample(np.random.default_rng(0))
    close(joint.log_prob(action), log_prob)


def test_samples_follow_the_probabilities_and_the_mask():
    logits = torch.tensor([1.0, 2.0, 9.0, 7.0]).log().expand(20_000, 4)
    action, _ = Categorical(logits, np.array([[True, True, False, True]])).sample(np.random.default_rng(0))
    assert np.bincount(action) / len(action) == pytest.approx([0.1, 0.2, 0, 0.7], abs=0.01)
    assert 2 not in action


def test_losses_add_and_scale_like_numbers():
    assert float(3 * Loss(2.0) - torch.tensor(1.0) + Loss(0.5)) == 5.5
