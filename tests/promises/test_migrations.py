"""Stored state outlasts changes to the code that wrote it."""

import errno
import importlib
import json
import os
import re
import shutil
import sys
import tracemalloc
from collections import deque
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import TINY, fingerprint, train, write
from surface import CHECKOUT

import runner
import runner.cli.main
from runner.core.observations import ObservationCodec
from runner.storage import archive, arrays, migrations
from runner.storage.archive import read_archive, write_archive
from runner.storage.state import capture, restore
from runner.toolkit import Replay

FILE = Path("state.safetensors")
RECORDS = """
    import enum, typing
    from dataclasses import dataclass, make_dataclass

    @dataclass
    class {0}:
        place: int
        times: int

    class {1}(typing.NamedTuple):
        low: int
        high: int

    class {2}(enum.Enum):
        CALM = 1
        WILD = 2
"""


def module(name, text):
    write(f"{name}.py", text)
    sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    return importlib.import_module(name)


def through_a_checkpoint(saved, live=None):
    write_archive(FILE, "checkpoint", {"state": capture(saved)})
    return restore(live, read_archive(FILE, "checkpoint")["state"])


@pytest.mark.parametrize("names", [("Visit", "Span", "Mood"), ("Stay", "Range", "Temper")], ids=["moved", "renamed"])
def test_a_class_may_move_and_be_renamed(names):
    old = module("before", RECORDS.format("Visit", "Span", "Mood"))
    saved = capture([old.Visit(1, 2), old.Span(3, 4), old.Mood.WILD])
    del sys.modules["before"]
    visit, span, mood = (getattr(module("after", RECORDS.format(*names)), name) for name in names)
    assert [(type(it), it) for it in restore(None, saved)] == [(visit, visit(1, 2)), (span, (3, 4)), (mood, mood.WILD)]


def test_classes_that_are_alike_are_told_apart_and_never_guessed_between():
    one, two = (module(name, RECORDS.format("Visit", "Span", "Mood")) for name in ("one", "two"))
    saved = capture([one.Visit(1, 2), two.Visit(3, 4)])
    assert list(map(type, restore([two.Visit(0, 0)], saved))) == [one.Visit, two.Visit]
    del sys.modules["one"]
    module("three", RECORDS.format("Visit", "Span", "Mood"))
    with pytest.raises(runner.RunError, match=r"three\.Visit, two\.Visit"):
        restore(None, saved)


def test_a_checkpoint_names_no_class_by_its_path():
    run = train("experiment=tictactoe_self_play", *TINY, "stop_after=32")
    contents = max(run.checkpoints.glob("state-*")).read_bytes()
    assert b"record" in contents and not re.findall(rb"\brunner(?:_plugins)?\.[\w.]+:[\w.]+", contents)


def test_a_class_that_a_shipped_config_names_is_one_that_released_docs_show():
    """A user types these as `env.id`, and they are part of their runs' identity. Name any new one by a Gymnasium id."""
    shipped = "\n".join(it.read_text() for it in (CHECKOUT / "conf").rglob("*.yaml"))
    assert set(re.findall(r"\brunner_plugins\.[\w.]+:(\w+)", shipped)) == {"Hide", "Opposites", "Walk"}


@dataclass
class Best:
    score: float


class First(runner.Stateful):
    def __init__(self):
        self.seen, self.scores, self.net = 0, deque(maxlen=3), torch.nn.Linear(1, 1)
        self.best, self.total = [], torch.zeros(())
        self.latest = self.earlier = np.zeros(1)


class Third(runner.Stateful):
    state_version = 3

    def __init__(self):
        self.count, self.percents, self.critic = 0, deque(maxlen=3), torch.nn.Linear(1, 1)
        self.best, self.total = [], torch.zeros(())
        self.latest = self.earlier = np.zeros(1)

    def migrate_state(self, state, version):
        if version == 1:
            state["count"], state["critic"] = state.pop("seen"), state.pop("net")
        else:
            state["percents"] = deque((100 * it for it in state.pop("scores")), 3)
            state["total"] *= 100
            state["latest"] *= 100
            for best in state["best"]:
                best["points"] = 100 * best.pop("score")
        return state


def test_a_plugin_migrates_its_own_state_one_version_at_a_time(monkeypatch):
    old = First()
    old.seen, old.best, old.total = 7, [Best(0.5)], torch.tensor(0.25)
    old.scores.append(0.5)
    old.latest += 2
    monkeypatch.setitem(globals(), "Best", make_dataclass("Best", ["points"], namespace={"__module__": __name__}))
    new = through_a_checkpoint(old, Third())
    assert (new.count, new.percents, new.best, new.total) == (7, deque([50.0], 3), [Best(50.0)], 25)
    assert new.critic.weight == old.net.weight and new.latest is new.earlier and new.latest == [200]
    assert through_a_checkpoint(new, Third()).percents == deque([50.0], 3)
    with pytest.raises(runner.RunError, match="saved by a later First, with state_version 3"):
        through_a_checkpoint(new, First())


def test_a_renamed_attribute_or_field_is_refused_and_never_starts_anew(monkeypatch):
    renamed = First()
    renamed.count = vars(renamed).pop("seen")
    with pytest.raises(runner.RunError, match=r"(?s)saved with seen, and First now has count.*migrate_state"):
        through_a_checkpoint(First(), renamed)
    saved = capture(runner.Counters(steps=5))
    saved["fields"]["env_steps"] = saved["fields"].pop("steps")
    with pytest.raises(runner.RunError, match="saved with env_steps, and Counters now has steps"):
        restore(runner.Counters(), saved)


def test_the_plugin_on_the_page_takes_up_a_run_of_its_earlier_version():
    page = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/plugins.md").read_text(), re.DOTALL)
    first, (addition,) = page[0], [it for it in page if "migrate_state" in it]
    words = (*TINY, "plugins=[enough.py]", "callbacks=[enough]", "callbacks.enough.good=0")
    write("enough.py", first.replace(">= 10", ">= 1000"))
    begun = train(*words, "stop_after=96").record["episodes"]
    later = first.replace("self.count", "self.good_episodes").replace(">= 10", f">= {begun + 1}")
    write("enough.py", later.replace("    transient =", addition.partition("\n")[2] + "\n    transient ="))
    assert begun > 1 and train(*words).record["episodes"] > begun
    stored = read_archive(max(train(*words).checkpoints.glob("state-*")), "checkpoint")["state"]["callbacks"]
    assert stored["enough"]["state"] == {"good_episodes": train(*words).record["episodes"]}


def test_an_encoder_renames_its_layer_by_torchs_own_hook():
    encoder = """
        import runner, torch

        class Net(runner.Encoder):
            def __init__(self, settings, context):
                super().__init__(settings, context)
                self.size, self.{0} = 4, torch.nn.Linear(4, 4)
                self.register_load_state_dict_pre_hook(renamed)

            def forward(self, inputs):
                return self.{0}(inputs)

        def renamed(module, weights, prefix, *_):
            for key in [it for it in weights if it.startswith(prefix + "old.")]:
                weights[key.replace(".old.", ".{0}.")] = weights.pop(key)

        @runner.hookimpl
        def runner_register(registry):
            registry.add("encoder", "net", Net)
    """
    write("net.py", encoder.format("old"))
    run = train(*TINY, "plugins=[net.py]", "encoder=net", "stop_after=32")
    before = runner.load_policy(run.dir, plugins=["net.py"]).agent.encoder.old.weight
    write("net.py", encoder.format("layer"))
    assert torch.equal(runner.load_policy(run.dir, plugins=["net.py"]).agent.encoder.layer.weight, before)
    assert runner.cli.main.run_command(["resume", str(run.dir), "--accept-code"]) == 0


def test_every_format_has_its_step_and_they_are_taken_in_order(monkeypatch):
    for number in range(2, migrations.FORMAT + 1):
        steps = importlib.import_module(f"runner.storage.migrations.to_{number}").STEPS
        monkeypatch.setitem(steps, "test", lambda tree, number=number: [*tree, number])
    assert migrations.migrate("test", [1], 1, FILE) == list(range(1, migrations.FORMAT + 1))
    assert migrations.migrate("test", [], migrations.FORMAT, FILE) == []


@pytest.mark.slow
def test_a_run_opens_whenever_its_migration_is_killed(monkeypatch):
    """The folder is copied before each change that the first launch makes to it, as a kill there would leave it."""
    released = Path(__file__).with_name("stored") / "0.1.0"
    stored = json.loads((released / "expected.json").read_text())["runs"]["dqn"]
    folder, moments = shutil.copytree(released / "dqn", Path("dqn").absolute()), []

    def copying(real):
        def change(path, *rest, **more):
            if Path(path).is_relative_to(folder) and Path(path).exists():
                moments.append(shutil.copytree(folder, f"killed/{len(moments)}"))
            return real(path, *rest, **more)

        return change

    with monkeypatch.context() as watched:
        for name in ("replace", "rename", "unlink"):
            watched.setattr(os, name, copying(getattr(os, name)))
        runner.train(*stored["words"], "run_dir=dqn", "stop_after=16")
    whole = fingerprint(runner.train(*stored["words"], "run_dir=dqn"))
    assert {json.loads(Path(it, "run.json").read_text())["format"] for it in moments} == {1, migrations.FORMAT}
    for moment in moments:
        assert runner.load_policy(moment).act(stored["observations"][0]) in (0, 1)
        assert fingerprint(runner.train(*stored["words"], f"run_dir={moment}")) == whole


def test_keys_keep_their_types_in_a_file():
    tree = {"prices": {1: 5, "1": 6, 0.5: 7, None: 8, False: {"$array": 9, "$pairs": []}}}
    write_archive(FILE, "test", tree)
    assert repr(read_archive(FILE, "test")) == repr(tree)


def filled_replay(space, rows):
    replay, values = Replay(5000, ObservationCodec(space)), np.random.default_rng(0)
    if rows:
        seen = values.integers(0, 255, (rows + 1, *replay_shape(space)), np.uint8).astype(space.dtype)
        flags = dict.fromkeys(("first", "terminated", "truncated"), np.zeros(rows, bool))
        columns = {"observation": seen[:-1], "next_observation": seen[1:], "action": np.arange(rows), **flags}
        replay.add(runner.Steps.from_rows(columns | {"reward": np.ones(rows, np.float32)}, [rows]))
    return replay


def replay_shape(space):
    return ObservationCodec(space).shape


@pytest.mark.parametrize("space", [gym.spaces.Box(0, 255, (2000,)), gym.spaces.Box(0, 255, (128, 128), np.uint8)])
def test_a_resume_holds_no_second_copy_of_a_replay(space, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_BYTES", 1 << 20)
    saved = filled_replay(space, 4900)
    write_archive(FILE, "checkpoint", {"state": capture(saved)})
    tracemalloc.start()
    loaded = restore(filled_replay(space, 0), read_archive(FILE, "checkpoint")["state"])
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept > 70e6 and peak < 1.05 * kept
    rows = np.arange(0, 4900, 7)
    for name in ("observation", "next_observation", "action"):
        np.testing.assert_array_equal(loaded.batch(rows)[name], saved.batch(rows)[name])


def test_a_plugins_own_large_buffers_are_read_in_place_unless_two_are_one():
    def buffers(*values):
        return [np.full(1 << 20, values[0]), torch.full((1 << 20,), values[1]), np.full(1 << 20, values[2])]

    live = buffers(0.0, 0.0, 0.0)
    live[2] = live[0]
    loaded = through_a_checkpoint(buffers(1.0, 2.0, 3.0), live)
    assert loaded[0] is live[0] and loaded[1] is live[1]
    assert [(float(it.min()), float(it.max())) for it in loaded] == [(1, 1), (2, 2), (3, 3)]


def test_damage_to_a_large_array_is_found_before_anything_is_restored():
    write_archive(FILE, "checkpoint", {"state": capture(np.zeros(1 << 20))})
    FILE.write_bytes(FILE.read_bytes()[:-1] + b"\1")
    with pytest.raises(archive.DamagedFileError):
        read_archive(FILE, "checkpoint")


@pytest.mark.matrix
@pytest.mark.parametrize(("call", "number"), [("open", errno.ESTALE), ("preadv", errno.EIO), ("listdir", errno.ESTALE)])
def test_a_passing_read_error_is_tried_again_and_moves_nothing(call, number, monkeypatch):
    whole, begun = train(*TINY, "study=whole"), [train(*TINY, "stop_after=32") for _ in range(2)][-1]
    files, real, failures = sorted(begun.checkpoints.iterdir()), getattr(os, call), [99]

    def failing(first, *rest, **more):
        if failures[0] and (call == "preadv" or "checkpoints" in str(first)):
            failures[0] -= 1
            raise OSError(number, os.strerror(number))
        return real(first, *rest, **more)

    monkeypatch.setattr(arrays, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(os, call, failing)
    with pytest.raises(runner.RunError, match=f"cannot be read: {os.strerror(number)}"):
        train(*TINY)
    failures[0] = 0
    assert sorted(begun.checkpoints.iterdir()) == files
    failures[0] = 2
    assert fingerprint(train(*TINY)) == fingerprint(whole) and begun.record["resumes"][-1]["step"] == 64
