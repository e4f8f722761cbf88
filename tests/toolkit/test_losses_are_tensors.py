"""A toolkit loss works wherever a tensor does. The expected values come from torch's own modules and distributions."""

import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from runner import toolkit
from runner.toolkit import MLP, Adam, Categorical, Gaussian, Joint, Loss

RNG = np.random.default_rng(0)
INPUTS, REALS = (torch.tensor(RNG.standard_normal((9, 3), np.float32)) for _ in range(2))
CHOICE, TARGET = torch.tensor(RNG.integers(3, size=9)), torch.tensor(RNG.standard_normal(9, np.float32))
OLD = torch.full((9,), -1.1)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net, self.log_std = MLP(3, [4], 3), torch.nn.Parameter(torch.tensor([0.1, -0.2, 0.3]))

    def ours(self):
        choice, normal = Categorical.of(self.net, INPUTS), Gaussian(out := self.net(INPUTS), self.log_std)
        return {
            "surrogate": lambda: toolkit.clipped_surrogate(choice, CHOICE, OLD, TARGET, 0.2),
            "gradient": lambda: toolkit.policy_gradient(normal, REALS, TARGET),
            "entropy": lambda: choice.entropy().mean(),
            "normal entropy": lambda: toolkit.mean_entropy(normal),
            "joint entropy": lambda: Joint([choice, normal]).entropy().mean(),
            "huber": lambda: toolkit.huber(out, TARGET, column=CHOICE),
            "squared": lambda: toolkit.squared_error(out, REALS),
            "mean": lambda: toolkit.mean(out),
            "lowest": lambda: toolkit.mean_lowest(out[:, 0], out[:, 1]),
        }

    def torchs(self):
        out = self.net.layers[1](self.net.layers[0](INPUTS).tanh())
        choice, normal = (
            torch.distributions.Categorical(logits=out),
            torch.distributions.Normal(out, self.log_std.exp()),
        )
        ratio = (choice.log_prob(CHOICE) - OLD).exp()
        return {
            "surrogate": lambda: -torch.min(ratio * TARGET, ratio.clamp(0.8, 1.2) * TARGET).mean(),
            "gradient": lambda: -(normal.log_prob(REALS).sum(1) * TARGET).mean(),
            "entropy": lambda: choice.entropy().mean(),
            "normal entropy": lambda: normal.entropy().sum(1).mean(),
            "joint entropy": lambda: (choice.entropy() + normal.entropy().sum(1)).mean(),
            "huber": lambda: functional.huber_loss(out[range(9), CHOICE], TARGET),
            "squared": lambda: functional.mse_loss(out, REALS),
            "mean": lambda: out.mean(),
            "lowest": lambda: out[:, :2].amin(1).mean(),
        }


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def added_in_place(one, other):
    total = torch.zeros(())
    total += one
    total -= other
    return total


def hooked(loss):
    loss = loss * 1
    if loss.requires_grad:
        loss.register_hook(lambda gradient: 2 * gradient)
    return loss


ONE = {
    "-x": lambda x: -x,
    "0 * x": lambda x: 0 * x,
    "numpy * x": lambda x: np.float32(0.3) * x,
    "x / 3": lambda x: x / 3,
    "2 - x": lambda x: 2 - x,
    "x ** 2": lambda x: x**2,
    "1 / (1 + |x|)": lambda x: 1 / (1 + abs(x)),
    "x * tensor": lambda x: x * torch.tensor(0.7),
    "vector * x": lambda x: (TARGET * x).sum(),
    "x - vector": lambda x: (x - TARGET).square().mean(),
    "mean": lambda x: x.mean(),
    "detach": lambda x: x.detach(),
    "mul_": lambda x: (x + 1).mul_(3),
    "a hook": hooked,
}
TWO = {
    "+": lambda x, y: x + y,
    "-": lambda x, y: x - y,
    "*": lambda x, y: x * y,
    "x.detach() * y": lambda x, y: (x.detach() - 1) * y,
    "sum": lambda x, y: sum([x, y]),
    "stack": lambda x, y: torch.stack([x, y]).mean(),
    "min": lambda x, y: torch.min(x, y + 0.0123),
    "where": lambda x, y: torch.where(x > y + 0.0123, x, other=y),
    "+=": added_in_place,
}
NAMES = list(Model().ours())
EXPRESSIONS = st.recursive(
    st.sampled_from(NAMES),
    lambda inner: st.tuples(st.sampled_from(list(ONE)), inner) | st.tuples(st.sampled_from(list(TWO)), inner, inner),
    max_leaves=4,
)


def evaluate(expression, losses):
    if isinstance(expression, str):
        return losses[expression]()
    return (ONE | TWO)[expression[0]](*(evaluate(it, losses) for it in expression[1:]))


def gradient(model, loss, way):
    weights = list(model.parameters())
    if way == "grad":
        return torch.autograd.grad(loss, weights, materialize_grads=True)
    if way == "create_graph":
        first = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        return torch.autograd.grad(sum(it.square().sum() for it in first), weights, materialize_grads=True)
    if way == "Adam":
        model.adam.minimise(loss, 0.0)
        return [it.grad for it in weights]
    before, optimiser = copy.deepcopy(weights), model.sgd
    loss.backward() if way == "backward" else loss.backward(torch.tensor(1.0), retain_graph=True)
    with torch.no_grad():
        optimiser(weights)
    return [old.detach() - new.detach() for old, new in zip(before, weights, strict=True)]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(EXPRESSIONS, st.sampled_from(["grad", "create_graph", "Adam", "backward", "backward with arguments"]))
def test_any_expression_of_losses_has_the_value_and_gradients_of_plain_torch(expression, way):
    ours, theirs = Model(), Model()
    for model in (ours, theirs):
        model.adam, model.sgd = way == "Adam" and Adam(model), lambda weights: torch.optim.SGD(weights, 1.0).step()
    # A term with a gradient, in case the expression has none.
    found, expected = (evaluate(("+", expression, "mean"), losses) for losses in (ours.ours(), theirs.torchs()))
    assert isinstance(found, torch.Tensor)
    assert found.item() == pytest.approx(expected.item(), rel=1e-3, abs=1e-4)
    close(gradient(ours, found, way), gradient(theirs, expected, way))


def saved(loss):
    torch.save(loss, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue())).detach()


READINGS = {
    "format": lambda x: f"{x:.2f}",
    "float": lambda x: float(x.detach()),
    "facts": lambda x: [x.shape, x.ndim, x.requires_grad, x.is_leaf, x.dtype == torch.float32, x.is_cpu],
    "comparisons": lambda x: [x > 0, x <= 0.5, x == x, bool(x), torch.isfinite(x), max(x, x - 1).detach()],
    "numpy": lambda x: x.detach().cpu().numpy(),
    "a list": lambda x: torch.tensor([x.detach(), x.data]),
    "a copy": lambda x: torch.tensor(x),
    "a double": lambda x: torch.as_tensor(x, dtype=torch.float64).detach(),
    "saved": saved,
    "without gradients": lambda x: [(it := torch.no_grad()(lambda: 2 * x + x)()).requires_grad, it],
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("reading", READINGS)
def test_a_loss_reads_as_a_tensor_does(reading):
    for name in NAMES:
        found, expected = (READINGS[reading](losses[name]()) for losses in (Model().ours(), Model().torchs()))
        assert found == expected if isinstance(found, str) else close(found, expected) is None


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("read", [float, lambda x: x.detach().item(), lambda x: x.clone().item()])
def test_a_loss_keeps_its_value_after_the_optimisers_step(name, read):
    optimiser, expected = Adam(model := Model()), Model().torchs()[name]().item()
    losses = model.ours()
    loss = losses[name]()
    optimiser.minimise(losses["gradient"]() + 0 * loss, 0.5)
    assert read(loss) == pytest.approx(expected, rel=1e-4)


def test_a_sum_may_begin_with_an_empty_loss_and_backward_may_name_its_parameters():
    model, total = Model(), Loss()
    total += model.ours()["gradient"]()
    total.backward([model.log_std])
    close(model.log_std.grad, torch.autograd.grad((other := Model()).torchs()["gradient"](), other.log_std)[0])
    assert model.net.layers[0].weight.grad is None


def test_an_autograd_function_is_told_to_take_a_clone_and_never_loses_the_gradient_silently():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda node, values: values.clone())
        backward = staticmethod(lambda node, gradient: -gradient)

    ours, theirs = Model(), Model()
    with pytest.raises(TypeError, match=r"Give it tensor\.clone"):
        Reversed.apply(ours.ours()["huber"]())
    found = Reversed.apply(ours.ours()["huber"]().clone())
    close(gradient(ours, found, "grad"), gradient(theirs, -theirs.torchs()["huber"](), "grad"))


def test_distributions_work_under_functorch():
    found = torch.func.grad(lambda logits: Categorical(logits).entropy().mean())(REALS)
    close(found, torch.func.grad(lambda logits: -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean())(REALS))
