"""Every build of the kernels that this machine can run, the NumPy one too, against torch in float64."""

import platform
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runner.toolkit import kernels
from runner.toolkit.kernels import LINEAR, RELU, TANH

BUILDS = kernels.builds()
every_build = pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
FUNCTIONS = {LINEAR: lambda values: values, TANH: torch.tanh, RELU: torch.relu}
# Around the sizes of a vector, a tile and a block.
SIZES = st.sampled_from([1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 28, 33, 49, 63, 64, 65, 100, 130])


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_kernels_are_compiled_for_this_cpu_where_there_is_a_compiler():
    capability = torch.backends.cpu.get_cpu_capability().lower()
    assert (capability if platform.machine() == "x86_64" and "avx" in capability else "portable") == kernels.BUILD


def network(rng, sizes, kinds):
    layers = []
    for inputs, outputs, kind in zip(sizes, sizes[1:], kinds, strict=False):
        bias = rng.standard_normal(outputs, np.float32)
        # Some ReLUs never fire, so that there are lines to leave out.
        bias[rng.random(outputs) < 0.4 * (kind == RELU)] = -50
        layers.append((rng.standard_normal((outputs, inputs), np.float32) / inputs**0.5, bias, kind))
    return tuple(layers)


@every_build
@given(
    rows=st.just(0) | SIZES,
    sizes=st.lists(SIZES, min_size=2, max_size=5),
    kinds=st.lists(st.sampled_from(list(FUNCTIONS)), min_size=4, max_size=4),
    seed=st.integers(0, 99),
)
def test_a_network_has_the_outputs_and_gradients_of_torch(build, rows, sizes, kinds, seed):
    rng = np.random.default_rng(seed)
    layers = network(rng, sizes, kinds)
    inputs, gradient = (rng.standard_normal((rows, size), np.float32) for size in (sizes[0], sizes[-1]))
    # Some inputs are silent in all rows, and some in a run of them.
    inputs[:, rng.random(sizes[0]) < 0.2] = inputs[16:40, rng.random(sizes[0]) < 0.2] = 0
    arrays = [inputs, *(it for layer in layers for it in layer[:2])]
    sources = [torch.tensor(it, dtype=torch.float64, requires_grad=True) for it in arrays]
    expected = sources[0]
    for weight, bias, (*_, kind) in zip(sources[1::2], sources[2::2], layers, strict=True):
        expected = FUNCTIONS[kind](expected @ weight.T + bias)

    totals = tuple(np.ones_like(it) for it in arrays[1:])
    acting, nothing = build.forwards(layers, inputs, False)
    learning, kept = build.forwards(layers, torch.tensor(inputs, requires_grad=True), True)
    assert nothing is build.backwards(layers, kept, gradient, totals, False) is None
    back = build.backwards(layers, kept, gradient, (None,) * len(totals), True)

    wanted = (expected, expected, *torch.autograd.grad(expected, sources, torch.tensor(gradient).double()))
    for found, truth in zip((acting, learning, back, *(it - 1 for it in totals)), wanted, strict=True):
        truth = truth.detach().numpy()
        np.testing.assert_allclose(found, truth, atol=2e-5 * np.abs(truth).max(initial=1), rtol=0)


@pytest.mark.parametrize("build", [it for it in BUILDS.values() if it is not kernels], ids=list(BUILDS)[:-1])
@given(hidden=st.lists(st.sampled_from([64, 128, 192]), min_size=2, max_size=3), seed=st.integers(0, 99))
def test_a_rows_output_and_gradient_do_not_depend_on_the_size_of_its_batch(build, hidden, seed):
    """A large batch skips each row's zeros, and a small one does not."""
    rng = np.random.default_rng(seed)
    layers = network(rng, [5, *hidden, 2], [RELU] * len(hidden) + [LINEAR])
    inputs, gradient = rng.standard_normal((200, 5), np.float32), rng.standard_normal((200, 2), np.float32)
    gradient[rng.random(200) < 0.5] = 0

    def both_ways(rows):
        outputs, kept = build.forwards(layers, inputs[rows], True)
        return np.hstack([outputs, build.backwards(layers, kept, gradient[rows], (None,) * 2 * len(layers), True)])

    pieces = [both_ways(slice(start, start + 64)) for start in range(0, 200, 64)]
    np.testing.assert_array_equal(both_ways(slice(None)), np.vstack(pieces))


@every_build
@pytest.mark.parametrize("kind", [TANH, RELU])
@pytest.mark.parametrize("rows", [1, 20, 64])
def test_a_network_passes_nan_on(build, kind, rows):
    inputs = np.zeros((rows, 3), np.float32)
    inputs[-1, 1] = np.nan
    layers = network(np.random.default_rng(0), [3, 19, 9, 2], [kind, kind, LINEAR])
    outputs = build.forwards(layers, inputs, False)[0].numpy()
    assert np.isnan(outputs[-1]).all()
    assert np.isfinite(outputs[:-1]).all()


@every_build
@pytest.mark.parametrize("shape", [(3,), (3, 4), (2, 2, 3), (6, 0)])
def test_a_network_declines_what_is_not_rows_of_its_width(build, shape):
    assert build.forwards(network(np.random.default_rng(0), [3, 2], [LINEAR]), torch.zeros(shape), False) is None


@pytest.mark.parametrize("name", sorted(BUILDS.keys() - {"numpy"}))
def test_compiled_kernels_refuse_arrays_that_do_not_fit(name):
    build, layers = BUILDS[name], network(np.random.default_rng(0), [3, 4, 2], [TANH, LINEAR])
    inputs, outputs = np.zeros((70, 3), np.float32), np.zeros((70, 2), np.float32)
    for call in (
        lambda: build.forwards(layers[::-1], inputs, True),
        lambda: build.forwards(layers, None, True),
        lambda: build.backwards(layers, build.forwards(layers, inputs[:9], True)[1], outputs, (None,) * 4, False),
        lambda: build.backwards(layers, build.forwards(layers, inputs, True)[1], outputs, (inputs,) * 4, False),
        lambda: build.backwards(layers, build.forwards(layers, inputs, True)[1], outputs[1:], (None,) * 4, False),
        lambda: build.score(inputs, np.full(69, 0)),
        lambda: build.choose(inputs, np.zeros(71)),
        lambda: build.entropy(inputs[0]),
        lambda: build.huber(inputs, outputs[:35], np.full(69, 0), None, 1, 1),
        lambda: build.adam(inputs, inputs, inputs, outputs, 0.1, 0.9, 0.9, 0.1),
        lambda: build.clear(inputs[::2]),
        lambda: build.scale(inputs.astype(np.float64), 2),
    ):
        with pytest.raises(ValueError, match="matching sizes"):
            call()


@every_build
@pytest.mark.parametrize("action", [-1, 3])
def test_an_action_that_is_no_column_is_named(build, action):
    values, actions = np.zeros((2, 3), np.float32), np.array([0, action])
    for call in (lambda: build.score(values, actions), lambda: build.huber(values, values[:, 0], actions, None, 1, 1)):
        with pytest.raises(ValueError, match=f"column {action} was given, and it must be 0 to 2"):
            call()


@every_build
def test_a_column_counts_through_all_the_later_axes(build):
    slope, value = build.huber(np.ones((2, 3, 1)), np.zeros(2), np.array([0, 2]), None, 1, 1)
    assert (slope[..., 0].tolist(), value) == ([[0.5, 0, 0], [0, 0, 0.5]], 0.5)


def agree(found, loss, source):
    """`found` is a value and its gradient."""
    for ours, theirs in zip(found, (loss, *torch.autograd.grad(loss.sum(), source, retain_graph=True)), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=2e-5, atol=2e-5)


@every_build
@given(rows=st.just(0) | SIZES, width=SIZES, scale=st.sampled_from([1e-3, 1, 300]))
def test_log_probabilities_and_entropies_are_those_of_torch(build, rows, width, scale):
    rng = np.random.default_rng(0)
    logits, action = scale * rng.standard_normal((rows, width), np.float32), rng.integers(width, size=rows)
    log_probs = (source := torch.tensor(logits).double().requires_grad_()).log_softmax(1)
    agree(build.score(logits, action), log_probs[range(rows), action], source)
    agree(build.entropy(logits), -(log_probs.exp() * log_probs).sum(1), source)
    factors = rng.standard_normal(rows, np.float32)
    assert (build.scale_rows(logits, factors) == (logits.T * factors).T).all()


@every_build
def test_choices_divide_the_unit_interval_and_never_fall_on_a_forbidden_option(build):
    uniform = np.array([0, 0.09, 0.11, 0.29, 0.31, np.nextafter(1, 0)])
    logits = np.tile(np.array([-1e9, *np.log([1, 2]), -1e9, np.log(7), -1e9], np.float32), (6, 1))
    action, log_prob = build.choose(logits, uniform)
    assert action.tolist() == [1, 1, 2, 2, 4, 4]
    assert np.exp(log_prob) == pytest.approx([0.1, 0.1, 0.2, 0.2, 0.7, 0.7])


@every_build
@given(rows=SIZES, limit=st.sampled_from([0.5, np.inf]), columns=st.booleans())
def test_the_losses_are_those_of_torch(build, rows, limit, columns):
    rng = np.random.default_rng(rows)
    values, target, weight = (rng.standard_normal(shape, np.float32) for shape in ((rows, 1 + 2 * columns), rows, rows))
    column = rng.integers(1 + 2 * columns, size=rows)
    source, goal, gain = torch.tensor(values, requires_grad=True), torch.tensor(target), torch.tensor(weight)
    each = torch.nn.functional.huber_loss(source[range(rows), column], goal, "none", min(limit, 99))
    slope, value = build.huber(source, target, column if columns else None, weight, limit, 2)
    agree((value, slope), 2 * (gain * each).mean(), source)

    log_prob = values[:, 0]
    ratio = ((source := torch.tensor(log_prob, requires_grad=True)) - goal).exp()
    slope, value = build.surrogate(log_prob, target, weight, 0.3)
    agree((value, slope), -torch.minimum(ratio * gain, ratio.clamp(0.7, 1.3) * gain).mean(), source)


@every_build
def test_standardising_uses_the_spread_of_a_sample(build):
    assert build.standardise(values := np.array([1, 3, 5], np.float32), 0).tolist() == [-1, 0, 1]
    assert values.tolist() == [1, 3, 5]


@every_build
def test_a_step_of_adam_follows_the_paper(build):
    weights, gradient, first, second = (np.full(37, it, np.float32) for it in (1, 4, 2, 8))
    build.adam(weights, gradient, first, second, 0.1, 0.5, 0.875, 1)
    assert (first == 3).all()
    assert (second == 9).all()
    assert weights == pytest.approx(1 - 0.1 * 3 / (3 + 1))


@every_build
def test_scaling_and_clearing_work_in_place(build):
    build.scale(values := np.arange(37, dtype=np.float32), 0.1)
    assert (values == np.arange(37, dtype=np.float32) * 0.1).all()
    assert (build.scaled(values, 0.3) == values * 0.3).all()
    values[5] = np.nan
    build.clear(values)
    assert not values.any()
