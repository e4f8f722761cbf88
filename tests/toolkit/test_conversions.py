"""The way between NumPy and torch, in every build of the kernels, with and without DLPack's exchange table."""

import gc
import sys

import numpy as np
import psutil
import pytest
import torch

from runner.toolkit import kernels

BUILDS = kernels.builds()
COMPILED = sorted(BUILDS.keys() - {"numpy"})


@pytest.fixture(params=[*BUILDS, *(f"{name}, older torch" for name in COMPILED)])
def build(request):
    name, older, _ = request.param.partition(", ")
    if older:
        assert not kernels.connect(BUILDS[name], exchange=False)
        request.addfinalizer(lambda: kernels.connect(BUILDS[name]))
    return BUILDS[name]


@pytest.mark.parametrize("name", COMPILED)
def test_the_exchange_table_is_used_where_torch_has_one(name):
    assert kernels.connect(BUILDS[name]) == hasattr(torch.Tensor, "__dlpack_c_exchange_api__")


GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize(
    "values", [GRID, GRID.T, GRID[1:, ::2], GRID[1], GRID[:1], GRID[:0], GRID[0, 3, ...]], ids=repr
)
def test_a_small_array_becomes_an_aligned_tensor_of_its_own(build, values):
    made = build.small_tensor(values)
    assert torch.equal(made, torch.tensor(values.tolist()).reshape(values.shape))
    assert (made.dtype, made.is_contiguous(), made.data_ptr() % 64) == (torch.float32, True, 0)
    made.requires_grad_().sum().backward()
    assert made.grad.shape == values.shape
    assert not np.shares_memory(made.numpy(force=True), GRID)


def test_anything_else_is_not_made_a_small_tensor(build):
    for values in (
        GRID.astype(np.float64),
        GRID.astype(">f4"),
        GRID[None],
        np.zeros(1 << 15, "f4"),
        torch.ones(2),
        1.0,
    ):
        assert build.small_tensor(values) is None


class Subclass(torch.Tensor):
    pass


TENSORS = {
    "plain": lambda it: it,
    "with a gradient": lambda it: it.requires_grad_() * 2,
    "a parameter": torch.nn.Parameter,
    "a subclass": lambda it: it.as_subclass(Subclass),
    "later rows": lambda it: it[2:],
    "some columns": lambda it: it[:, 1:4],
    "turned": lambda it: it.T,
    "expanded": lambda it: it[:1].expand(3, 6),
    "empty": lambda it: it[:0],
    "large": lambda it: it.repeat(1000, 1),
    "float64": torch.Tensor.double,
    "float16": torch.Tensor.half,
    "int32": torch.Tensor.int,
}


@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_is_read_whatever_its_layout(build, kind):
    given = TENSORS[kind](torch.tensor(GRID))
    expected = given.numpy(force=True)
    np.testing.assert_array_equal(build.to_array(given), expected, strict=True)
    np.testing.assert_array_equal(build.scale_rows(given, torch.ones(len(given))), expected)


def test_a_lazily_negated_tensor_is_read_with_its_sign(build):
    assert [build.to_array(torch.full(shape, 2j).conj().imag).sum() for shape in ((), (1,), (1, 1))] == [-2] * 3


def test_a_tensor_with_no_values_here_is_refused(build):
    for given in (torch.ones(2, 2, device="meta"), torch.eye(2).to_sparse()):
        with pytest.raises((TypeError, NotImplementedError)):
            build.to_array(given)


def test_what_is_no_tensor_is_passed_on(build):
    assert all(build.to_array(it) is it for it in (GRID, None, 1.5))


@pytest.mark.parametrize("kind", [list, np.float32, np.float64, np.uint8, lambda it: np.float32(it[::-1])[::-1]])
@pytest.mark.parametrize("number", [float, np.float64, np.array])
def test_usual_steps_are_read_as_arrays(build, kind, number):
    results = [(kind([1, 2, 3]), number(0.1), False, False, {}), (kind([4, 5, 6]), -2, False, False, {"other": 1})]
    observations, rewards = build.read_steps(results, 3, ("mask",))
    np.testing.assert_array_equal(observations, np.float32([[1, 2, 3], [4, 5, 6]]), strict=True)
    np.testing.assert_array_equal(rewards, np.array([0.1, -2]), strict=True)


@pytest.mark.parametrize(
    ("place", "wrong"),
    [
        *((0, it) for it in ([1, 2], [[1, 2, 3]], [1, [2], 3], "abc", None, {}, [1, np.nan, 3], [1, 2, -np.inf])),
        *((1, it) for it in (np.nan, np.inf, None, "one", [1.0])),
        (4, {"mask": None}),
        (4, 7),
    ],
    ids=repr,
)
def test_a_step_that_is_not_usual_is_found(build, place, wrong):
    usual = (np.ones(3, np.float32), 1.0, False, False, {})
    assert build.read_steps([usual, (*usual[:place], wrong, *usual[place + 1 :]), usual], 3, ("mask",)) is None


def test_a_fingerprint_shows_each_change_of_its_dicts(build):
    weight, one, other = torch.nn.Parameter(torch.ones(2)), {"bias": None}, {}
    old, seen = weight.data, []
    for change in (
        lambda: None,
        lambda: one.update(weight=weight),
        lambda: setattr(weight, "data", torch.ones(2)),
        lambda: one.update(weight=old),
        lambda: other.update(weight=one.pop("weight")),
        lambda: one.clear(),
    ):
        change()
        assert build.fingerprint((one, other)) not in seen
        seen.append(build.fingerprint((one, other)))
    old.add_(1)
    assert build.fingerprint((one, other)) == seen[-1]


def test_nothing_is_kept_after_a_call(build):
    turned, array = torch.ones(64, 256).T, np.ones((256, 64), np.float32)
    layers = ((array[:64], array[0], kernels.TANH),)

    def calls():
        for _ in range(500):
            build.to_array(build.small_tensor(array))
            build.backwards(layers, build.forwards(layers, turned, True)[1], turned, (None, None), True)
            build.read_steps([(array.ravel()[::-1], 1, False, False, {})] * 2, array.size, ())
            with pytest.raises(ValueError, match="matching sizes"):
                build.huber(turned, array[0], None, None, 1, 1)
        gc.collect()
        return psutil.Process().memory_info().rss, sys.getrefcount(turned), sys.getrefcount(array)

    (memory, *counts), (later_memory, *later_counts) = calls(), calls()
    # One object left behind by each round would be 32 MB.
    assert later_memory - memory < 16 << 20
    assert later_counts == counts


@pytest.mark.parametrize("time", [2, np.array([3, 0, 1]), 4, -1, np.array([3, 0, 4]), np.array([1])], ids=repr)
def test_a_row_is_written_as_indexing_would_or_is_left_alone(build, time):
    values = np.arange(1, 16).reshape(3, 5)
    plain = {"flags": values[:, 0] > 0, "four": np.float32(values[:, 0]), "eight": values[:, 0] + 0}
    plain |= {"sixteen": np.float32(values[:, :4]), "forty": values}
    odd = {"cast": values * 1.0, "strided": values[:, ::-1], "number": 7, "broadcast": values[:1]}
    odd |= {"tensor": torch.tensor(values), "turned": values.reshape(3, 5, 1), "swapped": values.astype(">i8")}
    columns = {name: np.zeros((3, 4, *it.shape[1:]), it.dtype) for name, it in plain.items()}
    columns |= {name: np.zeros((3, 4, 5), np.int64) for name in odd}
    left = build.write_row(columns, plain | odd, time)
    in_range = np.size(time) == (3 if np.ndim(time) else 1) and 0 <= np.min(time) <= np.max(time) < 4
    assert left == list(odd if in_range and build is not kernels else columns)
    for name, column in columns.items():
        expected = np.zeros_like(column)
        if name not in left:
            expected[np.arange(3), time] = plain[name]
        np.testing.assert_array_equal(column, expected)


@pytest.mark.parametrize("rows", [np.array([2, 0, 2]), np.array([-1]), np.array([[0, 1]]), np.zeros(0, int)], ids=repr)
def test_rows_are_taken_as_numpy_takes_them(build, rows):
    values = np.arange(15).reshape(3, 5)
    kinds = (
        values[:, 0] > 4,
        values[:, 0] + 0,
        values[:, ::2],
        values[:, :0],
        values.astype(">i4"),
        values.astype("O"),
    )
    for column in (values, np.float32(values[:, 0]), np.float32(values[:, :4]), *kinds):
        np.testing.assert_array_equal(build.take_rows(column, rows), column[rows], strict=True)
    with pytest.raises(IndexError):
        build.take_rows(values, np.array([3]))
