"""A term of the wrong shape is refused by name, and never broadcast."""

import contextlib

import numpy as np
import pytest
import torch

from runner import toolkit

ROW, COLUMN, SQUARE = (np.ones(shape, np.float32) for shape in (4, (4, 1), (4, 4)))
ACTION = np.zeros(4, np.int64)


@pytest.mark.parametrize("twin", [contextlib.nullcontext, toolkit.plain_torch], ids=["fast", "plain"])
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda out: toolkit.huber(out, SQUARE, column=ACTION), r"target .* \[4, 4\], .* picks have \[4\]\. Look for"),
        (lambda out: toolkit.huber(out, ROW), r"target .* \[4\], and the predictions have \[4, 3\]"),
        (lambda out: toolkit.huber(out, ROW, column=ACTION[:1]), r"column .* \[1\], .* \[4\]\.$"),
        (lambda out: toolkit.huber(out, [1.0, 2.0], column=ACTION), r"target .* \[2\]"),
        (lambda out: toolkit.squared_error(out[:, :1], ROW, weight=SQUARE), r"weight .* \[4, 4\], .* \[4, 1\]"),
        (lambda out: toolkit.policy_gradient(toolkit.Categorical(out), ACTION, COLUMN), r"advantage .* \[4, 1\]"),
        (
            lambda out: toolkit.clipped_surrogate(toolkit.Categorical(out), ACTION, COLUMN, ROW, 0.2),
            r"old_log_prob .* \[4, 1\], .* \[4\]",
        ),
    ],
)
def test_a_loss_names_both_shapes(twin, loss, message):
    with twin(), pytest.raises(ValueError, match=message):
        loss(torch.zeros(4, 3, requires_grad=True))


@pytest.mark.parametrize("form", [np.asarray, torch.tensor])
def test_a_target_never_crosses_rows_with_rows(form):
    with pytest.raises(ValueError, match=r"next_value \[4, 1\] would make a target of the shape \[4, 4\]"):
        toolkit.td_target(ROW, ROW, form(COLUMN))
    # Several values for each row, as quantiles are, share its reward.
    assert toolkit.td_target(COLUMN, COLUMN / 2, form(SQUARE[:, :3])).tolist() == [[1.5] * 3] * 4
    # So do the atoms of a distribution, which are the same for every row.
    assert toolkit.td_target(COLUMN, COLUMN / 2, form(ROW[:3])).tolist() == [[1.5] * 3] * 4
