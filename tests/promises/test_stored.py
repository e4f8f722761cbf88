"""The runs that each release stopped, opened and finished by this code. `helpers/store` says how they were made."""

import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from store import HOST, STORED, FirstUpdate, Stored, as_the_user
from store.marks import each
from store.trees import extra_names, lost_numbers, read_raw
from support import fingerprint

import runner
from runner import provisional
from runner.cli.main import run_command

RUNS = Stored.of_kind("run")

#: Places in a checkpoint, as patterns, that no migration fills, each with why the value that it is made with is right.
UNFILLED = {
    "/task_reward$": "None means that `reward` counts towards the return, as it did",
    "/(reported|logged|statistics/metrics)$": "35bf811 logged no info",
    "/(players|ended|stood_in|episodes)/.*/metrics$": "35bf811 logged no info",
    "/others/.*/(shape|between)$": "every schedule of 35bf811 was linear",
    "/loose_state$": "35bf811 resumed a module's plain attributes as they are made",
    "/measured$": "no env of 35bf811 had metrics of its own",
    "/seen_images$": "only an agent that standardises images fills it, which none of 35bf811 did",
    "/replay/attributes$": "uniform and prioritised replay have only a generator there, and never draw from it",
    "/curriculum/by_copy$": "the lesson is next judged once every copy has ended another episode",
}
#: Places whose numbers a migration drops or converts, each with why nothing is lost.
CONVERTED = {
    "/as_one$": "it says how a batched env was opened",
    "/collector/state/record$": "it says how the collector was made",
    "/tables/.*/rows/.*/(copy|episode|lesson)$": "a complete row is learned from without them",
    "/seats/.*/player_./fields/(slot|choice/.*)$": "a stand-in had no slot, and what it chose is in no row",
    "/copies/history/value$": "A batch is replayed by them, and then keeps its state, or its actions in its own form",
}
#: Stored runs, as patterns, that this code trains on other steps than their release did, each with why.
OTHER_STEPS = {"35bf811-envpool": "a rollout is now `horizon` steps of the whole batch, with those that only reset"}


def unlisted(names, patterns):
    return sorted(name for name in names if not any(re.search(pattern, name) for pattern in patterns))


@contextlib.contextmanager
def in_new_folder(name, stored, moment):
    Path(name).mkdir()
    with contextlib.chdir(name):
        stored.unpack(moment)
        with as_the_user():
            yield


def newest_checkpoint(run):
    return max(run.checkpoints.glob("state-*.safetensors"))


def state_of(run):
    return provisional.read_archive(newest_checkpoint(run), "checkpoint")["state"]


def counts(record):
    return {key: record[key] for key in ("steps", "episodes", "updates", "gradient_steps")}


class StopAtOnce:
    """The launch then saves what it has loaded, and nothing else."""

    @runner.hookimpl
    def on_train_begin(self, run):
        run.stop()


@each(RUNS)
def test_its_command_finds_a_stopped_run_and_opens_all_of_its_state(stored):
    expected, words = stored.expected, stored.expected["words"]
    with in_new_folder("user", stored, "stopped"):
        folder = runner.RunFolder(expected["dir"])
        raw, before = read_raw(file := newest_checkpoint(folder)), folder.record
        migrated, rows = state_of(folder), [row for row, _ in folder.metrics()]
        run = runner.train(*words, callbacks=[StopAtOnce()])
        assert (run.dir, run.record["id"], run.state) == (folder.dir, before["id"], "stopped")
        assert newest_checkpoint(run) != file
        saved, loaded = read_raw(newest_checkpoint(run)), state_of(run)
        found = run.record | {"curve": [list(it) for it in run.curve()]}
        assert {key: found[key] for key in expected["stopped"]} == expected["stopped"]
        assert [row for row, _ in run.metrics()] == rows
        assert found["seconds"]["total"] >= before["seconds"]["total"]
    # An env that the release stored too little of begins new episodes, and the record says so.
    restarted = ["/collector/"] if stored.faulty and not found["resumes"][-1]["exact"] else []
    lost = lost_numbers(raw["state"], saved["state"], [*CONVERTED, *restarted])
    assert not lost, f"stored numbers were not loaded: {lost}"
    unfilled = unlisted(extra_names(loaded, migrated), UNFILLED)
    assert not unfilled, f"the checkpoint does not fill these, so migrate it: {unfilled}"
    assert not (unread := extra_names(migrated, loaded)), f"nothing reads these now, so migrate them: {unread}"


def assert_ends_as_the_unbroken_run(stored, run):
    expected, record = stored.expected, run.record
    same_steps = unlisted([str(stored)], OTHER_STEPS)
    steps = expected["finished"]["steps"] if same_steps else run.config["steps"]
    assert (record["status"], record["steps"]) == ("finished", steps)
    curve = [list(it) for it in run.curve()]
    assert curve[: len(expected["stopped"]["curve"])] == expected["stopped"]["curve"]
    if as_released := same_steps and not stored.faulty:
        assert counts(record) == counts(expected["finished"])
        np.testing.assert_allclose(curve, expected["finished"]["curve"], rtol=1e-3, atol=1e-3)
    # A claim of exactness is held to on any machine, and for any run.
    claimed = all(resume["exact"] for resume in record["resumes"])
    if claimed or (stored.rounds_as_here and as_released):
        ended = fingerprint(run)
        with in_new_folder("unbroken", stored, "finished"):
            assert ended == fingerprint(expected["dir"])


@pytest.mark.matrix
@each(RUNS, quick=("ppo", "dqn-prioritised", "sac", "own-parts", "trex-fitting", "hidden-env-state"))
def test_its_command_finishes_a_stopped_run_as_if_it_had_not_stopped(stored):
    expected = stored.expected
    stored.unpack("stopped")
    folder = runner.RunFolder(expected["dir"])
    before = folder.record
    with as_the_user():
        run = runner.train(*expected["words"], callbacks=[update := FirstUpdate()])
    assert (run.dir, run.record["id"], len(run.record["resumes"])) == (folder.dir, before["id"], 1)
    # These follow from the weights, the optimisers, the buffers and the generators together, on any CPU.
    known = {key: it for key, it in (expected["next_update"] or {}).items() if not key.endswith("seconds")}
    assert {key: update.metrics[key] for key in known} == pytest.approx(known, rel=1e-3, abs=1e-5)
    assert_ends_as_the_unbroken_run(stored, run)


@each(RUNS, quick=("ppo-lstm",))
def test_a_resumed_run_keeps_nothing_that_a_run_of_today_does_not(stored):
    stored.unpack("stopped")
    words = stored.expected["words"]
    with as_the_user():
        resumed = state_of(runner.train(*words, callbacks=[StopAtOnce()]))
        own = state_of(runner.train(*words, "run_dir=own", f"stop_after={stored.expected['stop_after']}"))
    # The keys in a generator's state are NumPy's, and an env's arrays are named by their contents.
    # A collector makes a behaviour's empty actor and buffer when it first acts.
    harmless = ("/globals/numpy/", "/carried/.*/arrays/", "/collector/(actors|buffers)/default$")
    unread = unlisted(extra_names(resumed, own), harmless)
    assert not unread, f"nothing reads these now, so migrate them: {unread}"


@each(RUNS, quick=("two-behaviours",))
def test_runner_resume_needs_only_the_folder_and_this_code_can_stop_it_again(stored, monkeypatch):
    stored.unpack("stopped")
    for key, _, password in (word.partition("=") for word in stored.expected["words"]):
        if key == "env.kwargs.password":
            # Once this code has written the config, it no longer holds a typed password.
            monkeypatch.setenv("RUNNER_SECRET_ENV_KWARGS_PASSWORD", password)
    with as_the_user():
        runner.train(*stored.expected["words"], callbacks=[StopAtOnce()])
        assert run_command(["resume", stored.expected["dir"]]) == 0
    assert_ends_as_the_unbroken_run(stored, runner.RunFolder(stored.expected["dir"]))


@pytest.mark.parametrize("file", sorted(STORED.glob("*/release.json")), ids=lambda it: it.parent.name)
def test_every_part_and_pairing_of_a_release_has_a_stored_run(file):
    release, runs = json.loads(file.read_text()), [it.expected for it in RUNS if it.dir.parent == file.parent]
    assert release["commit"].startswith(file.parent.name)
    # Launchers keep nothing, and a run that is exported or tracked holds no more than another.
    without_state = ("launcher/", "demos_reader/", "env/none", "callback/export", "callback/mlflow")
    assert unlisted(set(release["parts"]) - {part for it in runs for part in it["parts"]}, without_state) == []
    chosen = {word for it in runs for word in it["words"]} | {
        part.replace("/", "=") for it in runs for part in it["parts"]
    }
    assert {f"agent={name}" for name in release["pairings"]} <= chosen


def test_the_stored_files_are_small_and_name_no_machine():
    files = [it.read_bytes() for it in STORED.rglob("*") if it.is_file() and it.suffix != ".pyc"]
    assert sum(map(len, files)) < 5_000_000
    packed = [it for file in STORED.rglob("folders.tar.xz") for it in Stored(file.parent).files().values()]
    contents = b"\n".join([*files, *packed])
    assert re.findall(rb"/(?:tmp|home|work|root|Users|var)/\S*", contents) == []
    assert set(re.findall(rb"""host\\?["'][:,] ?\\?["']([\w.-]+)""", contents)) == {b"host", HOST.encode()}
