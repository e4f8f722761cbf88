"""The quantile Huber loss in every form, and the pooling of quantiles."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.toolkit import best_value, kernels, lowest_atoms, plain_torch, quantile_huber

BUILDS = kernels.builds()
every_build = pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
both_forms = pytest.mark.parametrize("form", [contextlib.nullcontext, plain_torch])


@both_forms
@pytest.mark.parametrize(("error", "loss"), [(2, 0.375), (-0.5, 0.09375)])
def test_the_loss_at_the_fraction_one_quarter_is_the_known_one(form, error, loss):
    # The second of the two quantiles has no error.
    with form():
        assert 2 * float(quantile_huber(torch.tensor([[0.0, error]]), np.float32([[error]]))) == pytest.approx(loss)


@both_forms
def test_the_loss_is_the_papers_sum_written_out(form):
    rng, total = np.random.default_rng(0), 0.0
    values, target = rng.standard_normal((3, 2, 4), np.float32), rng.standard_normal((3, 5), np.float32)
    column, weight = np.array([1, 0, 1]), np.float32([0.5, 2, 1])
    for row, i, j in itertools.product(range(3), range(4), range(5)):
        error = target[row, j] - values[row, column[row], i]
        huber = error**2 / 2 if abs(error) <= 0.7 else 0.7 * (abs(error) - 0.35)
        total += weight[row] * abs((2 * i + 1) / 8 - (error < 0)) * huber
    with form():
        loss = quantile_huber(torch.tensor(values), target, column=column, weight=weight, limit=0.7)
    assert float(loss) == pytest.approx(total / 60)


@every_build
@settings(max_examples=25)
@given(
    rows=st.integers(1, 4),
    size=st.sampled_from([1, 25, 32, 33, 70]),
    atoms=st.sampled_from([1, 46]),
    picks=st.booleans(),
    weighs=st.booleans(),
    limit=st.sampled_from([0.1, 1, 50]),
)
def test_each_kernel_has_the_value_and_gradient_of_plain_torch(build, rows, size, atoms, picks, weighs, limit):
    rng = np.random.default_rng(0)
    values, target = rng.standard_normal((rows, *[3] * picks, size)), 2 * rng.standard_normal((rows, atoms))
    column, weight = rng.integers(3, size=rows) if picks else None, rng.random(rows) if weighs else None
    with plain_torch():
        loss = quantile_huber(
            source := torch.tensor(values, requires_grad=True), target, column=column, weight=weight, limit=limit
        )
    slope, value = build.quantile_huber(values, target, column, weight, limit)
    assert value == pytest.approx(float(loss), rel=1e-4)
    np.testing.assert_allclose(slope, torch.autograd.grad(loss, source)[0], rtol=1e-4, atol=1e-6)


@every_build
def test_each_kernel_refuses_what_does_not_fit_and_hides_no_nan(build):
    values, target, column = np.zeros((2, 3, 4)), np.zeros((2, 5)), np.array([0, 2])
    for wrong in (
        (values, target, None, None),
        (values, target[:1], column, None),
        (values, target, column, target[0]),
    ):
        with pytest.raises(ValueError, match="matching sizes"):
            build.quantile_huber(*wrong, 1)
    with pytest.raises(ValueError, match="column 3 was given"):
        build.quantile_huber(values, target, column + 1, None, 1)
    assert np.isnan(build.quantile_huber(values, target + np.nan, column, None, 1)[1])


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        (((4, 2, 3), (4, 5), (4,)), r"must be \[batch, quantile\]"),
        (((4, 3), (4,), (4,)), r"target has the shape \[4\], and must be \[4, atom\]"),
        (((4, 3), (4, 5), (4, 1)), r"weight has the shape \[4, 1\]"),
    ],
)
def test_a_wrong_shape_is_named(shapes, words):
    prediction, target, weight = map(torch.zeros, shapes)
    with pytest.raises(ValueError, match=words):
        quantile_huber(prediction, target, weight=weight)


@both_forms
def test_atoms_are_pooled_first_and_then_cut(form):
    with form():
        assert lowest_atoms([torch.tensor([[1.0, 4, 7]]), torch.tensor([[2.0, 3, 9]])], 4).tolist() == [[1, 2, 3, 4]]


@both_forms
def test_the_best_allowed_action_gives_all_its_quantiles(form):
    quantiles, mask = torch.arange(12.0).reshape(2, 3, 2), np.array([[True, True, False], [True, True, True]])
    with form():
        assert best_value(quantiles, torch.tensor([[0.0, 1, 2], [2, 1, 0]]), mask).tolist() == [[2, 3], [6, 7]]
