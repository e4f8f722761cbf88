"""Each fast piece gives what its plain torch twin gives."""

import collections
import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import runner
from runner import toolkit
from runner.toolkit import MLP, Adam, Categorical, Gaussian, Joint, Loss, plain_torch
from runner.toolkit.mlp import lazily

ROWS = 33


def close(found, expected):
    torch.testing.assert_close(torch.as_tensor(found), torch.as_tensor(expected), rtol=2e-4, atol=2e-6)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def make_mlp(activation, hidden, outputs):
    torch.manual_seed(0)
    mlp = MLP(5, hidden, outputs, activation)
    for layer in mlp.layers[: len(hidden)]:
        layer.bias.data[::2] = -20 if activation == "relu" else 0.5
    return mlp


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(("hidden", "outputs"), [([], 3), ([8, 7], 1), ([8], None), ([128, 128], 2), ([4] * 17, 2)])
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


def masked_in_no_grad(out):
    policy = Categorical(out, MASK)
    with torch.no_grad():
        policy.mode()
    return policy.log_prob(CHOICE).mean()


def changed(change):
    def loss(out):
        change(policy := Categorical(out))
        return toolkit.mean_entropy(policy)

    return loss


LAZY = {
    "a hook on the logits": changed(lambda policy: policy.logits.register_hook(lambda gradient: 3 * gradient)),
    "logits changed in place": changed(lambda policy: policy.logits.div_(0.2)),
    "logits replaced": changed(lambda policy: setattr(policy, "logits", 5 * policy.logits)),
    "closed forms": lambda out: toolkit.mean_entropy(Categorical(out)) + toolkit.huber(out, TARGET, column=CHOICE),
    "torch too": lambda out: toolkit.mean_entropy(policy := Categorical(out)) + policy.log_probs().square().mean(),
    "first read without gradients": masked_in_no_grad,
}


@pytest.mark.parametrize("optimiser", ["Adam", "torch's", "Adam, with a frozen layer"])
@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_output_gives_the_gradients_of_plain_torch(name, optimiser):
    def gradients():
        encoder, head = make_mlp("relu", [5], None), make_mlp("tanh", [8], 4)
        adam = optimiser != "torch's" and Adam(encoder, head)
        head.layers[0].requires_grad_("frozen" not in optimiser)
        loss = LAZY[name](lazily(head, head, encoder(torch.tensor(normal(ROWS, 5)))))
        adam.minimise(loss, 0.0) if adam else loss.backward()
        assert encoder.layers[0].weight.grad.any()
        return [it.grad for it in (*encoder.parameters(), *head.parameters())]

    fast = gradients()
    with plain_torch():
        for found, expected in zip(fast, gradients(), strict=True):
            close(found, expected)


def test_a_lazy_output_from_old_weights_is_refused():
    optimiser, inputs = Adam(mlp := make_mlp("tanh", [8], 4)), torch.tensor(normal(ROWS, 5))
    first, second = (Categorical.of(mlp, inputs) for _ in range(2))
    optimiser.minimise(toolkit.mean_entropy(first), 0.01)
    for loss in (toolkit.mean_entropy(second), second.entropy().mean()):
        with pytest.raises(RuntimeError, match="were changed between"):
            optimiser.minimise(loss, 0.01)


class Doubled(MLP):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


@pytest.mark.parametrize("way", ["as it is", "a hook", "a layer's hook", "a subclass", "a patch"])
def test_a_lazy_pass_through_an_mlp_gives_what_a_call_does(way):
    mlp, inputs = (Doubled if way == "a subclass" else MLP)(5, [8], 2), normal(ROWS, 5)
    if "hook" in way:
        (mlp if way == "a hook" else mlp.layers[0]).register_forward_hook(lambda *call: 2 * call[-1])
    if way == "a patch":
        mlp.forward = lambda rows: 2 * mlp.plain(rows)
    expected = mlp(torch.tensor(inputs))
    assert torch.equal(Categorical.of(mlp, torch.tensor(inputs)).logits, expected)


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


@pytest.mark.parametrize("through", ["the toolkit", "autograd", "a second derivative"])
def test_squashed_actions_and_their_critics_have_the_gradient_of_plain_torch(through):
    def results():
        encoder, policy = make_mlp("tanh", [5], None), make_mlp("tanh", [8], 4)
        # One spread is cut, and one action is so far out that tanh has rounded to 1.
        policy.layers[-1].bias.data += torch.tensor([0.0, 12.0, 2.0, -1.0])
        agent = SimpleNamespace(
            encoder=encoder,
            spaces=SimpleNamespace(action=SimpleNamespace(continuous=2, kind="continuous", choices=())),
            settings=SimpleNamespace(hidden=[8], activation="tanh"),
        )
        critics, optimiser = toolkit.ActionCritics(agent, 2), Adam(encoder, policy)
        features = encoder(torch.tensor(normal(ROWS, 5)))
        action, log_prob = toolkit.squashed_gaussian(policy(features), torch.tensor(normal(ROWS, 2, seed=1)))
        values = critics(features, action)
        if through == "the toolkit":
            loss = 0.3 * log_prob.mean() - values[0].minimum(values[1]).mean()
        else:
            loss = (0.3 * log_prob - torch.minimum(*values)[:, 0]).mean()
        if through == "a second derivative":
            loss = torch.autograd.grad(loss, features, create_graph=True)[0].square().sum()
        optimiser.minimise(loss, 0.0)
        assert optimiser.gradient.any()
        return action.detach(), log_prob.detach(), optimiser.gradient

    fast = results()
    with plain_torch():
        for found, expected in zip(fast, results(), strict=True):
            close(found, expected)


def test_the_normaliser_gives_what_its_plain_twin_gives():
    normaliser, moments = toolkit.moments.Normaliser(5), toolkit.Moments()
    moments.add(3 + normal(ROWS, 5) / 6)
    normaliser.refresh(moments)
    fast = normaliser(values := torch.tensor(3 + normal(ROWS, 5, seed=1)))
    with plain_torch():
        close(fast, normaliser(values))
    assert fast.max() == 10


def test_an_mlp_calls_its_hooks_and_refuses_an_input_of_the_wrong_width():
    mlp, heard = make_mlp("tanh", [8], 2), []
    mlp.register_forward_hook(lambda module, inputs, output: heard.append(output.shape))
    mlp(torch.ones(3, 5))
    assert heard == [(3, 2)]
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        mlp(torch.ones(5, 3))


def test_a_network_used_twice_has_the_second_derivative_of_plain_torch():
    mlp, inputs = make_mlp("tanh", [8], 5), torch.tensor(normal(ROWS, 5))

    def derivatives(forward):
        first = torch.autograd.grad(forward(forward(inputs)).sin().mean(), list(mlp.parameters()), create_graph=True)
        return *first, *torch.autograd.grad(sum(it.square().sum() for it in first), list(mlp.parameters()))

    for found, expected in zip(derivatives(mlp), derivatives(mlp.plain), strict=True):
        close(found, expected)


SURGERY = {
    "a new layer": lambda mlp: mlp.layers.__setitem__(-1, torch.nn.Linear(8, 3)),
    "a layer less": lambda mlp: mlp.layers.__delitem__(-1),
    "a layer more": lambda mlp: mlp.layers.insert(1, torch.nn.Linear(8, 8)),
    "a new list of layers": lambda mlp: setattr(mlp, "layers", MLP(5, [8], 2).layers),
    "a layer without a bias": lambda mlp: mlp.layers.__setitem__(-1, torch.nn.Linear(8, 2, bias=False)),
    "assigned weights": lambda mlp: mlp.load_state_dict(MLP(5, [8], 2).state_dict(), assign=True),
    "a parametrisation": lambda mlp: torch.nn.utils.parametrizations.spectral_norm(mlp.layers[0]).eval(),
    "new parameters": lambda mlp: setattr(mlp.layers[0], "_parameters", torch.nn.Linear(5, 8)._parameters),
    "a hook, after clearing them": lambda mlp: (
        setattr(mlp.layers[0], "_forward_hooks", collections.OrderedDict()),
        SURGERY["a hook"](mlp),
    ),
    "a hook": lambda mlp: mlp.layers[0].register_forward_hook(lambda *call: 2 * call[-1]),
}


@pytest.mark.parametrize("change", SURGERY)
def test_an_mlp_follows_changes_to_its_layers(change):
    mlp, inputs = make_mlp("tanh", [8], 2), torch.tensor(normal(ROWS, 5))
    before = mlp(inputs)
    SURGERY[change](mlp)
    close(mlp(inputs), mlp.plain(inputs))
    assert not torch.equal(mlp(inputs)[:, :2], before)


def test_adam_leaves_frozen_parameters_and_follows_replaced_ones():
    optimiser = Adam(mlp := make_mlp("tanh", [8], 1))

    def step():
        before = copy.deepcopy(mlp.state_dict())
        optimiser.minimise(toolkit.squared_error(mlp(torch.tensor(normal(ROWS, 5))), TARGET), 0.01)
        return {name for name, value in mlp.state_dict().items() if not torch.equal(value, before[name])}

    assert len(step()) == 4
    mlp.layers[0].requires_grad_(False)
    mlp.layers[1].weight.data = torch.ones(1, 8)
    assert step() == {"layers.1.weight", "layers.1.bias"}
    close(mlp.layers[1].weight.round(decimals=1), torch.ones(1, 8))


@pytest.mark.parametrize("on", ["features", "a weight"])
def test_a_hook_on_a_gradient_is_obeyed(on):
    optimiser = Adam(encoder := make_mlp("tanh", [5], None), head := make_mlp("tanh", [8], 1))
    features, weight = encoder(torch.tensor(normal(ROWS, 5))), encoder.layers[0].weight
    (features if on == "features" else weight).register_hook(lambda gradient: 0 * gradient)
    optimiser.minimise(toolkit.squared_error(head(features), TARGET), 0.01)
    assert head.layers[0].weight.grad.any()
    assert not weight.grad.any()


def test_a_loss_from_old_weights_or_without_a_gradient_is_refused():
    optimiser, inputs = Adam(mlp := make_mlp("tanh", [8], 1)), torch.tensor(normal(ROWS, 5))
    first, second = (toolkit.squared_error(mlp(inputs), TARGET) for _ in range(2))
    optimiser.minimise(first, 0.01)
    with pytest.raises(RuntimeError, match="were changed between"):
        optimiser.minimise(second, 0.01)
    with pytest.raises(ValueError, match="has no gradient"):
        optimiser.minimise(toolkit.squared_error(mlp(inputs).detach(), TARGET), 0.01)


def test_a_submodule_that_is_removed_is_gone():
    one, other = make_mlp("tanh", [8], 1), make_mlp("tanh", [8], 1)
    one.layers = None
    del other.layers
    assert one.layers is None
    assert not hasattr(other, "layers")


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
    assert (sum([Loss(2.0), Loss(1.0)]) / 4).item() == 0.75


@pytest.mark.parametrize("name", ["huber", "mixed", "gaussian surrogate"])
def test_a_loss_gives_torchs_optimisers_the_gradient_that_adam_gets(name):
    def loss(mlp, log_std):
        return LOSSES[name](mlp(torch.tensor(normal(ROWS, 5))), log_std)

    ours = make_mlp("tanh", [8], 4), torch.nn.Parameter(torch.zeros(4))
    theirs = copy.deepcopy(ours)
    Adam([ours[0].parameters(), ours[1]]).minimise(loss(*ours), 0.0)
    loss(*theirs).backward()
    for found, expected in zip(theirs[0].parameters(), ours[0].parameters(), strict=True):
        close(found.grad, expected.grad)


def test_an_array_for_a_tensor_and_a_schedule_for_a_rate_are_named():
    optimiser = Adam(mlp := make_mlp("tanh", [8], 1))
    with pytest.raises(TypeError, match="takes a tensor, not ndarray"):
        mlp(normal(ROWS, 5))
    with pytest.raises(TypeError, match="lr is a schedule"):
        optimiser.minimise(mlp(torch.ones(1, 5)).sum(), runner.Schedule(1, 0))
