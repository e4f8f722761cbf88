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
        lambda: build.adam(inputs, inputs, inputs, outputs, 0.1, 0.9, 0.9, 0.1),
    ):
        with pytest.raises(ValueError, match="matching sizes"):
            call()


@every_build
@given(rows=st.just(0) | SIZES, width=SIZES, scale=st.sampled_from([1e-3, 1, 300]))
def test_softmax_is_that_of_torch(build, rows, width, scale):
    logits = scale * np.random.default_rng(0).standard_normal((rows, width), np.float32)
    expected, probs = torch.tensor(logits).double().log_softmax(1), np.empty_like(logits)
    build.softmax(logits, probs, width)
    np.testing.assert_allclose(logits, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(probs, expected.exp(), rtol=1e-5, atol=1e-5)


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
