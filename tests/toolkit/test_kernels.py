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
SIZES = st.sampled_from([1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 33, 49, 63, 64, 65, 100, 130])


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
    inputs[:, rng.random(sizes[0]) < 0.2] = 0
    arrays = [inputs, *(it for layer in layers for it in layer[:2])]
    sources = [torch.tensor(it, dtype=torch.float64, requires_grad=True) for it in arrays]
    expected = sources[0]
    for weight, bias, (*_, kind) in zip(sources[1::2], sources[2::2], layers, strict=True):
        expected = FUNCTIONS[kind](expected @ weight.T + bias)

    acting, learning, back = (np.full_like(it, np.nan) for it in (gradient, gradient, inputs))
    totals = tuple(np.ones_like(it) for it in arrays[1:])
    assert build.forwards(layers, inputs, acting, False) is None
    kept = build.forwards(layers, inputs, learning, True)
    build.backwards(layers, kept, gradient, totals, None)
    build.backwards(layers, kept, gradient, (None,) * len(totals), back)

    wanted = (expected, expected, *torch.autograd.grad(expected, sources, torch.tensor(gradient).double()))
    for found, truth in zip((acting, learning, back, *(it - 1 for it in totals)), wanted, strict=True):
        truth = truth.detach().numpy()
        np.testing.assert_allclose(found, truth, atol=2e-5 * np.abs(truth).max(initial=1), rtol=0)


@every_build
@pytest.mark.parametrize("kind", [TANH, RELU])
@pytest.mark.parametrize("rows", [1, 20])
def test_a_network_passes_nan_on(build, kind, rows):
    inputs, outputs = np.zeros((rows, 3), np.float32), np.zeros((rows, 2), np.float32)
    inputs[-1, 1] = np.nan
    build.forwards(network(np.random.default_rng(0), [3, 19, 2], [kind, LINEAR]), inputs, outputs, False)
    assert np.isnan(outputs[-1]).all()
    assert np.isfinite(outputs[:-1]).all()


@pytest.mark.parametrize("name", sorted(BUILDS.keys() - {"numpy"}))
def test_compiled_kernels_refuse_arrays_that_do_not_fit(name):
    build, layers = BUILDS[name], network(np.random.default_rng(0), [3, 4, 2], [TANH, LINEAR])
    inputs, outputs = np.zeros((70, 3), np.float32), np.zeros((70, 2), np.float32)
    for call in (
        lambda: build.forwards(layers, inputs[:9], outputs, True),
        lambda: build.forwards(layers, inputs.astype(np.int32), outputs, True),
        lambda: build.forwards(layers[::-1], inputs, outputs, True),
        lambda: build.backwards(
            layers, build.forwards(layers, inputs[:9], outputs[:9], True), outputs, (None,) * 4, None
        ),
        lambda: build.backwards(layers, build.forwards(layers, inputs, outputs, True), outputs, (inputs,) * 4, None),
        lambda: build.score(inputs, np.full(70, 3), outputs[:35], inputs),
        lambda: build.huber(inputs, outputs[:35], np.full(70, -1), None, inputs, 1, 1),
        lambda: build.adam(inputs, inputs, inputs, outputs, 0.1, 0.9, 0.9, 0.1),
    ):
        with pytest.raises(ValueError, match="matching sizes"):
            call()


def filled(kernel, *arguments, shapes):
    outputs = [np.zeros(shape, np.float32) for shape in shapes]
    kernel(*arguments, *outputs)
    return outputs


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
    shapes = (rows, logits.shape)
    agree(filled(build.score, logits, action, shapes=shapes), log_probs[range(rows), action], source)
    agree(filled(build.entropy, logits, shapes=shapes), -(log_probs.exp() * log_probs).sum(1), source)
    factors = rng.standard_normal(rows, np.float32)
    assert (filled(build.scale_rows, logits, factors, shapes=shapes[1:])[0] == (logits.T * factors).T).all()


@every_build
def test_choices_divide_the_unit_interval_and_never_fall_on_a_forbidden_option(build):
    uniform = np.array([0, 0.09, 0.11, 0.29, 0.31, np.nextafter(1, 0)])
    logits = np.tile(np.array([-1e9, *np.log([1, 2]), -1e9, np.log(7), -1e9], np.float32), (6, 1))
    action, log_prob = np.zeros(6, np.int64), np.zeros(6, np.float32)
    build.choose(logits, uniform, action, log_prob)
    assert action.tolist() == [1, 1, 2, 2, 4, 4]
    assert np.exp(log_prob) == pytest.approx([0.1, 0.1, 0.2, 0.2, 0.7, 0.7])


@every_build
@given(rows=SIZES, limit=st.sampled_from([0.5, np.inf]), columns=st.booleans())
def test_the_losses_are_those_of_torch(build, rows, limit, columns):
    rng = np.random.default_rng(rows)
    values, target, weight = (rng.standard_normal(shape, np.float32) for shape in ((rows, 1 + 2 * columns), rows, rows))
    column, slope = rng.integers(1 + 2 * columns, size=rows), np.zeros_like(values)
    source, goal, gain = torch.tensor(values, requires_grad=True), torch.tensor(target), torch.tensor(weight)
    each = torch.nn.functional.huber_loss(source[range(rows), column], goal, "none", min(limit, 99))
    value = build.huber(values, target, column if columns else None, weight, slope, limit, 2)
    agree((value, slope), 2 * (gain * each).mean(), source)

    log_prob, slope = values[:, 0].copy(), np.zeros_like(target)
    ratio = ((source := torch.tensor(log_prob, requires_grad=True)) - goal).exp()
    value = build.surrogate(log_prob, target, weight, slope, 0.3)
    agree((value, slope), -torch.minimum(ratio * gain, ratio.clamp(0.7, 1.3) * gain).mean(), source)


@every_build
def test_standardising_uses_the_spread_of_a_sample(build):
    build.standardise(values := np.array([1, 3, 5], np.float32), 0)
    assert values.tolist() == [-1, 0, 1]


@every_build
def test_a_step_of_adam_follows_the_paper(build):
    weights, gradient, first, second = (np.full(37, it, np.float32) for it in (1, 4, 2, 8))
    build.adam(weights, gradient, first, second, 0.1, 0.5, 0.875, 1)
    assert (first == 3).all()
    assert (second == 9).all()
    assert weights == pytest.approx(1 - 0.1 * 3 / (3 + 1))


@every_build
def test_the_gap_leads_to_a_multiple_of_64_bytes(build):
    for memory in [bytearray(size) for size in range(64, 400, 8)]:
        assert np.frombuffer(memory, np.uint8, offset=build.gap(memory)).ctypes.data % 64 == 0
