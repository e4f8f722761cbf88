import os
import random
import shutil
import signal
from pathlib import Path

import pytest
from support import command, fingerprint, in_pieces, kill_after_checkpoint, start, toy, train, wait_until

import runner

QUICK = ("updater.horizon=16", "updater.epochs=2", "updater.lr=linear:1e-3:0", "env.copies=4", "evaluator.episodes=1")
CARTPOLE = ("env=cartpole", *QUICK, "steps=2000")
UNTIDY = (*toy("Untidy"), *QUICK, "evaluator.max_steps=50", "steps=2000")
PENDULUM = ("env=pendulum", *QUICK, "agent.normalise=true", "reward.env.scale=true", "steps=2000")


@pytest.mark.matrix
@pytest.mark.parametrize("settings", [CARTPOLE, UNTIDY, PENDULUM], ids=["cartpole", "untidy", "pendulum"])
def test_a_run_in_pieces_equals_an_unbroken_run(settings):
    pieces = in_pieces(*settings, "run_dir=pieces", stop_after=700)
    assert fingerprint(pieces) == fingerprint(train(*settings, "run_dir=whole"))
    assert [resume["exact"] for resume in pieces.record["resumes"]] == [True, True]


def test_seeds_give_different_runs():
    assert fingerprint(train(*CARTPOLE, "seed=1"))[0] != fingerprint(train(*CARTPOLE, "seed=2"))[0]


@pytest.mark.slow
def test_workers_evaluation_and_callbacks_change_nothing():
    class Noisy:
        @runner.hookimpl
        def before_update(self):
            random.random()

    plain = fingerprint(train(*UNTIDY, "run_dir=plain"))
    assert fingerprint(in_pieces(*UNTIDY, "run_dir=workers", "env.workers=2", stop_after=1100)) == plain
    assert fingerprint(train(*UNTIDY, "run_dir=watched", "evaluator.every=100", callbacks=[Noisy()])) == plain


@pytest.mark.slow
def test_kills_and_signals_lose_nothing():
    settings = (*UNTIDY, "steps=30000", "callbacks=[]", "callbacks.checkpoint.every=500")
    moments = random.Random(0)
    for workers in (0, 2):
        kill_after_checkpoint("broken", *settings, f"env.workers={workers}", delay=moments.uniform(0, 0.1))
    folder = runner.RunFolder("broken")
    for number in (signal.SIGINT, signal.SIGTERM):
        before = set(folder.checkpoints.glob("state-*"))
        process = start(*settings, "run_dir=broken")
        wait_until(lambda before=before: set(folder.checkpoints.glob("state-*")) - before)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
        assert (process.returncode, folder.record["status"]) == (128 + number, "stopped")
    assert command(*settings, "run_dir=broken").returncode == 0
    assert fingerprint(folder) == fingerprint(train(*settings, "run_dir=whole"))
    assert [resume["exact"] for resume in folder.record["resumes"]] == [True] * 4


@pytest.mark.matrix
@pytest.mark.parametrize("call", [1, 2, 4], ids=["before the checkpoint", "before the policy", "before run.json"])
def test_a_run_that_ends_in_mid_save_goes_on_from_the_last_whole_checkpoint(monkeypatch, call):
    """The folder is copied as a kill would leave it: before one of the renames of the second save."""
    settings, replace, renamed = (*CARTPOLE, "steps=640", "callbacks.checkpoint.every=128"), os.replace, []

    def copy_first(source, target):
        if renamed or Path(target).name == "state-000002.safetensors":
            renamed.append(target)
        if len(renamed) == call:
            shutil.copytree("whole", "killed")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_first)
        whole = train(*settings, "run_dir=whole")
    assert list(Path("killed").rglob("*.partial")) and runner.RunFolder("killed").state == "dead"
    run = train(*settings, "run_dir=killed")
    assert (run.record["resumes"][0]["step"], list(run.dir.rglob("*.partial"))) == (128 if call == 1 else 256, [])
    assert fingerprint(run) == fingerprint(whole)


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(capsys):
    run = train(*CARTPOLE, "run_dir=damaged", "callbacks.checkpoint.every=300", "stop_after=1000")
    newest = max(run.checkpoints.glob("state-*"))
    newest.write_bytes(newest.read_bytes()[:-1] + b"\xff")
    with run.metrics_file.open("a") as file:
        file.write('{"step": 10')
    assert fingerprint(train(*CARTPOLE, "run_dir=damaged")) == fingerprint(train(*CARTPOLE, "run_dir=whole"))
    assert "damaged" in capsys.readouterr().err


def test_a_moved_folder_resumes():
    train(*CARTPOLE, "run_dir=here", "stop_after=1000").dir.rename("over there, é=1")
    moved = train(*CARTPOLE, "run_dir=over there, é=1")
    assert moved.record["resumes"][0]["step"] == 1024
    assert fingerprint(moved) == fingerprint(train(*CARTPOLE, "run_dir=whole"))
