"""A sweep, a search and an upload to MLflow that a release left half done, finished by the same command."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from store import Stored
from store.marks import each
from support import command

import runner
from runner.cli.main import run_command


def runs():
    return {os.path.relpath(it.dir): it for it in runner.RunFolder.under("runs")}


def query(file, statement):
    with closing(sqlite3.connect(file)) as database:
        return database.execute(statement).fetchall()


def finish(stored):
    """Run the command again. Each run that it had must be gone on with, and all must end as without the break."""
    expected = stored.expected
    before = {name: it.record for name, it in runs().items()}
    assert {name: it["status"] for name, it in before.items()} == expected["stopped"]
    assert run_command(expected["words"]) == 0
    after = runs()
    assert after.keys() == expected["finished"].keys()
    for name, earlier in before.items():
        record = after[name].record
        if earlier["status"] == "finished":
            assert record == earlier
        else:
            assert (record["id"], record["resumes"][-1]["step"]) == (earlier["id"], earlier["steps"])
    for name, unbroken in expected["finished"].items():
        assert (after[name].state, after[name].record["steps"]) == ("finished", unbroken["steps"])
        # One that this code began is a run of today, and may go its own way.
        if name in before:
            np.testing.assert_allclose(after[name].curve(), unbroken["curve"], rtol=1e-3, atol=1e-3)
            if all(it["exact"] for it in after[name].record["resumes"]):
                assert after[name].record["weights_sha256"] == unbroken["weights_sha256"]


@each(Stored.of_kind("sweep"))
def test_a_stopped_sweep_skips_resumes_and_starts_its_jobs(stored):
    stored.unpack("stopped")
    finish(stored)


@pytest.mark.slow
@each(Stored.of_kind("search"), quick=("search-preset",))
def test_a_half_done_search_keeps_its_trials_and_finds_a_winner(stored):
    stored.unpack("stopped")
    (folder,) = Path("runs").iterdir()
    drawn = "SELECT trial_id, param_value FROM trial_params ORDER BY trial_id"
    before = query(folder / "optuna.db", drawn)
    finish(stored)
    assert len(before) == 2 and query(folder / "optuna.db", drawn)[:2] == before
    assert query(folder / "optuna.db", "SELECT state FROM trials") == [("COMPLETE",)] * 3
    winner, (unbroken,) = json.loads((folder / "search.json").read_text())["winner"], stored.expected["winners"]
    assert (winner["score"], winner["new_seeds"]) == (pytest.approx(unbroken["score"]), unbroken["new_seeds"])
    assert runner.compose([str(folder / "best.yaml")]).steps == 96


def points_in_file(run):
    rows = [row for row, _ in run.metrics()]
    return sorted((key, row["step"], it) for row in rows for key, it in row.items() if "/" in key)


def points_in_mlflow():
    live = "SELECT run_uuid FROM runs WHERE lifecycle_stage = 'active'"
    return sorted(query("runs/mlflow.db", f"SELECT key, step, value FROM metrics WHERE run_uuid IN ({live})"))


@pytest.mark.slow
@each(Stored.of_kind("mlflow"))
@pytest.mark.parametrize("synced_first", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_store_that_was_cut_off_in_mid_upload_ends_with_each_point_once(stored, synced_first):
    stored.unpack("stopped")
    run, (run_id,) = runner.RunFolder(stored.expected["dir"]), query("runs/mlflow.db", "SELECT run_uuid FROM runs")
    assert run.state == "dead" and set() < set(points_in_mlflow()) < set(points_in_file(run))
    if synced_first:
        assert command("sync").returncode == 0
        assert points_in_mlflow() == points_in_file(run)
    before = points_in_mlflow()
    # `runner sync` does the uploader's work, and waits for it however busy the machine is.
    assert runner.train(*stored.expected["words"], "callbacks=[]").dir == run.dir
    assert command("sync").returncode == 0
    assert run.state == "finished" and points_in_mlflow() == points_in_file(run)
    ((*found_id, status),) = query(
        "runs/mlflow.db", "SELECT run_uuid, status FROM runs WHERE lifecycle_stage = 'active'"
    )
    assert status == "FINISHED"
    # MLflow cannot forget a point, so its run is replaced if, and only if, the resume has not written one again.
    assert (tuple(found_id) == run_id) == (set(before) <= set(points_in_file(run)))
