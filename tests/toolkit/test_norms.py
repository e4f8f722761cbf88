"""Layer norm, dropout and batch renormalisation: every build of their kernels against torch, and the papers' sums."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from runner.toolkit import MLP, Adam, BatchRenorm, RenormMLP, kernels, squared_error
from runner.toolkit.kernels import LINEAR, RELU, TANH
from runner.toolkit.layers import take_views

BUILDS = kernels.builds()
every_build = pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
FUNCTIONS = {LINEAR: lambda values: values, TANH: torch.tanh, RELU: torch.relu}
# Around the sizes of a vector, a tile and a block.
SIZES = st.sampled_from([5, 7, 8, 9, 16, 17, 33, 64, 65, 128, 130])


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * max(1, expected.abs().max().item()))


@every_build
@settings(max_examples=25)
@given(
    rows=st.just(1) | SIZES,
    sizes=st.lists(SIZES, min_size=2, max_size=4),
    kinds=st.lists(st.tuples(st.sampled_from([*FUNCTIONS]), st.sampled_from([None, 0.0, 0.1])), min_size=3, max_size=3),
    seed=st.integers(0, 99),
)
def test_a_network_with_norms_has_the_outputs_and_gradients_of_torch(build, rows, sizes, kinds, seed):
    rng, layers, sources = np.random.default_rng(seed), [], []

    def drawn(*shape, factor=1.0):
        values = rng.standard_normal(shape, np.float32) * factor
        sources.append(torch.tensor(values, dtype=torch.float64, requires_grad=True))
        return values

    inputs, expected = drawn(rows, sizes[0]), sources[0]
    for before, size, (kind, dropout) in zip(sizes, sizes[1:], kinds, strict=False):
        layer = (drawn(size, before, factor=before**-0.5), drawn(size), kind)
        expected = functional.linear(expected, *sources[-2:])
        if dropout is not None:
            # Wide shifts silence some ReLUs in every row.
            layer += (drawn(size), drawn(size, factor=4), 1e-3, dropout, 2**32 - seed)
            expected = expected * torch.as_tensor(kernels.dropout_mask((rows, size), *layer[-2:]))
            expected = functional.layer_norm(expected, (size,), *sources[-2:], 1e-3)
        layers, expected = [*layers, layer], FUNCTIONS[kind](expected)

    gradient, layers = rng.standard_normal((rows, sizes[-1]), np.float32), tuple(layers)
    totals = tuple(np.zeros(it.shape, np.float32) for it in sources[1:])
    acting, (learning, kept) = build.forwards(layers, inputs, False)[0], build.forwards(layers, inputs, True)
    build.backwards(layers, kept, gradient, totals, False)
    back = build.backwards(layers, kept, gradient, (None,) * len(totals), True)
    wanted = (expected, expected, *torch.autograd.grad(expected, sources, torch.tensor(gradient).double()))
    for found, truth in zip((acting, learning, back, *totals), wanted, strict=True):
        close(torch.as_tensor(found).double(), truth.detach())


def test_dropout_drops_its_share_of_each_unit_and_of_each_row_independently():
    one, other = (kernels.dropout_mask((2000, 256), 0.1, seed) for seed in (7, 2**31))
    dropped = one == 0
    assert set(np.unique(one)) == {0, 1 / np.float32(0.9)}
    # Each is binomial.
    assert dropped.sum(0).mean() == pytest.approx(200, rel=0.02)
    assert (dropped.sum(0).var(), dropped.sum(1).var()) == pytest.approx((2000 * 0.09, 256 * 0.09), rel=0.25)
    for pair in (dropped & (other == 0), dropped[1:] & dropped[:-1], dropped[:, 1:] & dropped[:, :-1]):
        assert pair.mean() == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize("layer_norm", [True, False])
def test_an_mlp_drops_units_only_in_train_mode_and_by_torchs_generator(layer_norm):
    mlp, inputs = MLP(5, [32, 32], 2, "relu", layer_norm=layer_norm, dropout=0.2), normal(9, 5)
    torch.manual_seed(0)
    first, second = mlp(inputs), mlp(inputs)
    torch.manual_seed(0)
    assert torch.equal(first, mlp(inputs)) and not torch.allclose(first, second)
    without = MLP(5, [32, 32], 2, "relu", layer_norm=layer_norm)
    without.load_state_dict(mlp.state_dict())
    close(mlp.eval()(inputs), without.plain(inputs))


@pytest.mark.parametrize("renorms", [False, True])
def test_a_second_derivative_has_the_dropout_and_the_statistics_of_its_pass(renorms):
    mlp = RenormMLP(5, [16], 2, momentum=0.5, warmup=0) if renorms else MLP(5, [16, 16], 2, "tanh", None, True, 0.3)
    loss = mlp(normal(9, 5)).sin().sum()
    once, again = (torch.autograd.grad(loss, [*mlp.parameters()], None, True, graph) for graph in (False, True))
    for pair in zip(once, again, strict=True):
        close(*pair)


@every_build
@settings(max_examples=25)
@given(
    rows=st.just(1) | SIZES,
    sizes=st.lists(SIZES, min_size=2, max_size=4),
    mode=st.sampled_from([("tanh", True, 0), ("relu", True, 0), ("relu", True, 9), ("relu", False, 0)]),
)
@example(rows=200, sizes=[5, 128, 128, 1], mode=("relu", True, 0))
def test_a_network_with_renorms_has_the_outputs_gradients_and_statistics_of_plain_torch(build, rows, sizes, mode):
    torch.manual_seed(0)
    fast = RenormMLP(sizes[0], sizes[1:-1], sizes[-1], mode[0], momentum=0.3, warmup=mode[2]).train(mode[1])
    for values in (it for norm in fast.renorms for it in (*norm.parameters(), norm.mean, norm.variance)):
        values.data.uniform_(0.1, 2)
    plain, found = copy.deepcopy(fast).double(), []
    fast._views = take_views(fast)
    fast._views.kernels = build
    for network, dtype in ((fast, torch.float32), (plain, torch.float64)):
        # One column is far from zero.
        inputs = (normal(rows, sizes[0]) + 30 * (torch.arange(sizes[0]) == 0)).to(dtype).requires_grad_()
        outputs = network(inputs)
        gradients = torch.autograd.grad(outputs, [inputs, *network.parameters()], normal(*outputs.shape).to(dtype))
        found.append([it.detach().double() for it in (outputs, *gradients, *network.buffers())])
    assert fast._views.kernels is build
    for pair in zip(*found, strict=True):
        close(*pair)


def test_in_its_warm_up_a_renorm_is_torchs_batch_norm():
    values = (3 * normal(20, 4) + 2).requires_grad_()
    found, expected = BatchRenorm(4)(values), functional.batch_norm(values, None, None, training=True, eps=1e-3)
    close(found, expected)
    close(*(torch.autograd.grad(it, values, normal(20, 4, seed=1))[0] for it in (found, expected)))


def test_after_its_warm_up_a_renorm_corrects_to_the_running_statistics_within_limits():
    """They begin as a mean of 0 and a spread of 1. The columns have the means 1, 20 and 0, and the spreads 2, 1, 10."""
    norm, values = BatchRenorm(3, momentum=0.25, warmup=0), torch.tensor([[-1.0, 19, -10], [3, 21, 10]])
    assert norm(values).tolist() == [pytest.approx(it, abs=0.01) for it in ([-1, 4, -3], [3, 6, 3])]
    assert (norm.mean.tolist(), norm.variance.tolist()) == ([0.25, 5, 0], [1.75, 1, 25.75])
    # One row has no spread, and is treated as in acting.
    for row in (norm(values[:1])[0], norm.eval()(values)[0]):
        assert row.tolist() == pytest.approx([-1.25 / 1.75**0.5, 14, -10 / 25.75**0.5], abs=0.01)
    assert norm.batches == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: MLP(5, [16, 9], 1, "relu", layer_norm=True),
        lambda: RenormMLP(5, [16, 9], 1, "tanh", momentum=0.2, warmup=2),
        lambda: RenormMLP(5, [16], 1, "relu", layer_norm=True).eval(),
    ],
)
def test_networks_with_norms_learn_what_plain_torch_learns(make):
    torch.manual_seed(0)
    plain = copy.deepcopy(fast := make())
    # A large epsilon, so that a wrong size of gradient shows.
    ours, theirs = Adam(fast, eps=1), torch.optim.Adam(plain.parameters(), 0.3, eps=1)
    for step in range(5):
        inputs, target = 2 * normal(70, 5, seed=step) + 1, normal(70, seed=9)
        ours.minimise(squared_error(fast(inputs), target), 0.3)
        theirs.zero_grad()
        functional.mse_loss(plain.plain(inputs)[:, 0], target).backward()
        theirs.step()
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    hidden, output = fast.eval().halves()
    close(output(hidden(inputs)), fast(inputs))
