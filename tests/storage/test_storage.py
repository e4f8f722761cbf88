import contextlib
import enum
import json
import random
import sys
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import runner
from runner.storage import archive
from runner.storage.archive import read_archive, write_archive
from runner.storage.checkpoints import read_checkpoint, write_checkpoint
from runner.storage.metrics import MetricsWriter, read_metrics
from runner.storage.state import capture, restore

FILE = Path("tree.safetensors")


class Colour(enum.IntEnum):
    RED = 1


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclass
class Record:
    value: Any


KEYS = st.text(max_size=3) | st.sampled_from(["$", "$array", "a/b", "__metadata__"]) | st.integers() | st.none()
SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
STRUCTURED = np.dtype([("vector", "f4", (2,)), ("image0", "u1", (1, 2, 2))])
ARRAYS = arrays.arrays(arrays.scalar_dtypes() | st.just(STRUCTURED), SHAPES)
TENSORS = st.builds(
    lambda values, dtype: torch.tensor(values).to(dtype),
    st.lists(st.integers(0, 9), max_size=3),
    st.sampled_from([torch.float32, torch.bool, torch.int64, torch.bfloat16]),
)
LEAVES = st.one_of(
    KEYS,
    st.floats(),
    st.booleans(),
    st.binary(max_size=3),
    st.just(Colour.RED),
    st.floats(width=32).map(np.float32),
    ARRAYS,
    ARRAYS.map(lambda array: array.T),
    TENSORS,
    st.frozensets(st.integers()),
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(lambda items: deque(items, 5)),
        st.dictionaries(KEYS, inner),
        st.builds(Pair, inner, inner),
        st.builds(Record, inner),
    ),
    max_leaves=8,
)


def outline(value):
    """Types and contents, in a form that `==` can compare."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict | Record):
        return type(value), [(key, outline(item)) for key, item in getattr(value, "__dict__", value).items()]
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), [outline(item) for item in value]
    return type(value), value if isinstance(value, frozenset) else repr(value)


def through_a_file(saved, live=None):
    write_archive(FILE, "test", capture(saved))
    return restore(live, read_archive(FILE, "test"))


@given(st.lists(TREES, min_size=3, max_size=3))
def test_any_state_tree_comes_back_from_a_file_with_its_types(tree):
    assert outline(through_a_file(tree)) == outline(tree)


class Everything(runner.Stateful):
    transient = ("lock",)

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.net = torch.nn.Linear(2, 1)
        self.optimiser = torch.optim.Adam(self.net.parameters())
        self.generators = [np.random.default_rng(seed), random.Random(seed), np.random.RandomState(seed)]
        self.counts = defaultdict(int)
        self.space = runner.Spaces  # a class is code, and no state
        self.late = None
        self.lock = (item for item in ())

    def work(self):
        self.late = self.late or np.random.default_rng(5)
        draws = [generator.random() for generator in (*self.generators, self.late)]
        self.counts[len(self.counts) % 2, "key"] += 1
        self.optimiser.zero_grad()
        self.net(torch.tensor(draws[:2])).square().sum().backward()
        self.optimiser.step()
        return draws, dict(self.counts), self.net.weight.tolist()


def test_an_object_goes_on_as_it_would_have_without_its_author_saving_anything():
    original = Everything(1)
    original.work()
    copy = through_a_file(original, Everything(2))
    assert [copy.work(), copy.work()] == [original.work(), original.work()]


def test_objects_made_for_a_state_dict_are_not_mistaken_for_each_other():
    class Owner:
        def __init__(self, seed):
            self.seed = seed

        def state_dict(self):
            return {"generator": random.Random(self.seed)}

        def load_state_dict(self, state):
            self.draw = state["generator"].random()

    owners = through_a_file([Owner(seed) for seed in range(9)], [Owner(99) for _ in range(9)])
    assert [owner.draw for owner in owners] == [random.Random(seed).random() for seed in range(9)]


def test_a_record_whose_class_has_changed_is_restored_by_its_field_names(monkeypatch):
    saved = capture([Record(1), Pair(2, 3)])
    here = {"__module__": __name__}
    later = make_dataclass("Record", ["value", ("seen", list, field(default_factory=list))], slots=True, namespace=here)
    monkeypatch.setitem(globals(), "Record", later)
    monkeypatch.setitem(globals(), "Pair", namedtuple("Pair", ["right"]))
    assert restore(None, saved) == [later(1, []), (3,)]
    assert restore([later(0, ["as made"])], saved)[0] == later(1, ["as made"])
    monkeypatch.setitem(globals(), "Record", make_dataclass("Record", ["value", "seen"], namespace=here))
    with pytest.raises(runner.RunError, match="before Record had the field seen"):
        restore(None, saved)


def test_state_that_cannot_be_saved_is_named_with_the_fix():
    thing = Everything(0)
    thing.stream = iter([])
    with pytest.raises(runner.RunError, match=r"(?s)state\.stream is a list_iterator.*transient = \('stream',\)"):
        capture(thing)


def test_loading_imports_nothing_and_calls_nothing_that_a_file_names():
    for package, name in (("this", "s"), ("subprocess", "Popen")):
        with pytest.raises(runner.RunError, match="not defined"):
            restore(None, {"$": "record", "type": name, "package": package, "origin": 0, "fields": {"args": "true"}})
    assert "this" not in sys.modules


@given(st.data())
def test_a_damaged_file_is_refused_or_unharmed_and_never_misread(data):
    tree = {"weights": np.arange(6, dtype=np.float32), "steps": 12}
    write_archive(FILE, "test", tree)
    content = bytearray(FILE.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= data.draw(st.integers(1, 255))
    FILE.write_bytes(content)
    try:
        assert outline(read_archive(FILE, "test")) == outline(tree)
    except archive.DamagedFileError as error:
        assert str(FILE) in str(error)


def test_a_flipped_format_digit_is_damage_and_a_newer_format_asks_for_an_upgrade(monkeypatch):
    write_archive(FILE, "test", {})
    FILE.write_bytes(FILE.read_bytes().replace(b'"format":"%d"' % archive.FORMAT, b'"format":"9"'))
    with pytest.raises(archive.DamagedFileError):
        read_archive(FILE, "test")
    with monkeypatch.context() as newer:
        newer.setattr(archive, "FORMAT", archive.FORMAT + 1)
        write_archive(FILE, "test", {})
    with pytest.raises(runner.InputError, match="newer Runner"):
        read_archive(FILE, "test")


def test_someone_elses_safetensors_file_is_refused():
    safetensors.numpy.save_file({"a": np.zeros(1)}, FILE)
    with pytest.raises(runner.InputError, match="not a Runner policy"):
        runner.load_policy(FILE)


def test_two_checkpoints_are_kept_and_losing_both_is_an_error_and_not_a_new_start():
    folder = Path("checkpoints")
    for number in range(4):
        write_checkpoint(folder, {"number": number})
    assert [read_archive(path, "checkpoint")["number"] for path in sorted(folder.iterdir())] == [2, 3]
    for path in folder.iterdir():
        path.write_bytes(b"")
    with pytest.raises(runner.RunError, match="fresh=true"):
        read_checkpoint(folder)


def test_metrics_are_cut_back_to_the_checkpoint_and_torn_lines_are_passed_over(capsys):
    path = Path("metrics.jsonl")
    writer = MetricsWriter(path)
    writer.write(1, "train", 0, {"a": 1, "b": float("nan")})
    kept = writer.flush()
    writer.write(2, "train", 0, {"a": 2})
    writer.close()
    writer = MetricsWriter(path, kept)
    writer.write(2, "train", 0, {"a": 3})
    writer.close()
    for line in path.read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)
    with path.open("ab") as file:
        file.write(b'{"step": 3, "a"')
    # Neither a line that is being written nor a start in the middle of one is damage.
    assert [row["a"] for row, _ in read_metrics(path, 5)] == [3] and not capsys.readouterr().err
    with path.open("ab") as file:
        file.write(b'\0\0\n[1]\n{"step": 4, "a": 4}\n')
    assert [(row["step"], row["a"]) for row, _ in read_metrics(path)] == [(1, 1), (2, 3), (4, 4)]
    assert capsys.readouterr().err.count("metrics.jsonl has damaged lines") == 1


@pytest.mark.parametrize("name", ["step", "stage", "seconds", "timestamp"])
def test_a_metric_never_takes_the_place_of_a_rows_own_key(name):
    with contextlib.closing(MetricsWriter(Path("metrics.jsonl"))) as writer, pytest.raises(runner.RunError, match=name):
        writer.write(1, "train", 0, {"a": 1, name: 0.5})
