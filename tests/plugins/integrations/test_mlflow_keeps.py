"""What MLflow's users add stays, the store is never replaced, and an address for other programs stops no run."""

import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from support import TINY, train
from trackers import client, curve_in, empty_store, rewrite, runs_in, store, synced  # noqa: F401

import runner
from runner.cli.main import run_command
from runner_plugins.apps.ui.root import Root
from runner_plugins.integrations.mlflow.address import Address
from runner_plugins.integrations.mlflow.destination import Store
from runner_plugins.tracking import uploader_process

# ruff: noqa: F811

FIRST = [{"step": 1, "loss": 1}, {"step": 2, "loss": 2}, {"step": 3, "loss": 3, "late": 1}]
AGAIN = [{"step": 1, "loss": 1}, {"step": 2, "loss": 7}, {"step": 3, "loss": 8, "late": 2}]


def annotated(store):
    """A failed run's folder, and the id of its MLflow run, to which everything has been added that can be."""
    from mlflow.entities import Dataset, DatasetInput

    folder = train(*TINY)
    rewrite(folder, FIRST, status="failed", error="planned")
    run = synced(store).info
    store.set_tag(run.run_id, "mlflow.note.content", "The *good* seed")
    store.set_tag(run.run_id, "changed.by", "me")
    store.update_run(run.run_id, name="Figure 3")
    store.log_param(run.run_id, "robot", "left arm")
    store.log_metric(run.run_id, "on_robot", 0.5, step=4)
    store.log_text(run.run_id, "it wobbles", "notes/day 1.txt")
    store.log_inputs(run.run_id, [DatasetInput(Dataset("maps", "1", "local", "{}"))])
    return folder, run


def assert_annotated(store, run):
    assert (run.info.run_name, run.data.tags["mlflow.note.content"]) == ("Figure 3", "The *good* seed")
    assert (run.data.tags["changed.by"], run.data.params["robot"]) == ("me", "left arm")
    assert Path(store.download_artifacts(run.info.run_id, "notes/day 1.txt")).read_text() == "it wobbles"
    assert [it.dataset.name for it in run.inputs.dataset_inputs] == ["maps"]
    assert "runner.error" not in run.data.tags
    curves = {key: curve_in(store, run, key) for key in run.data.metrics}
    assert curves == {"loss": [(1, 1), (2, 7), (3, 8)], "late": [(3, 2)], "on_robot": [(4, 0.5)]}


def test_all_that_was_added_to_a_run_survives_a_resume_that_goes_another_way(store):
    folder, first = annotated(store)
    child = store.create_run(first.experiment_id, tags={"mlflow.parentRunId": first.run_id}).info.run_id
    # At first `late` is not in the file, and so looks like the user's.
    rewrite(folder, [*AGAIN[:2], {"step": 3, "loss": 8}], status="stopped", error=None)
    assert run_command(["sync"]) == 0
    rewrite(folder, AGAIN, status="finished")
    assert run_command(["sync"]) == 0
    (run,) = [it for it in runs_in(store) if it.info.run_id != child]
    assert run.info.run_id != first.run_id
    assert_annotated(store, run)
    assert store.get_run(child).data.tags["mlflow.parentRunId"] == run.info.run_id


@pytest.mark.parametrize("call", ["log_artifact", pytest.param("delete_run", marks=pytest.mark.slow)])
def test_it_survives_a_fault_while_the_run_is_replaced(store, call, monkeypatch):
    folder, _ = annotated(store)
    rewrite(folder, AGAIN, status="finished", error=None)
    with monkeypatch.context() as patch:
        patch.setattr(type(store), call, lambda *_: 1 / 0)
        assert run_command(["sync"]) == 1
    assert_annotated(store, synced(store))


def test_a_moved_root_keeps_its_notes_and_finds_its_artifacts(store):
    _, first = annotated(store)
    Path("runs").rename("moved")
    train(*TINY, "root=moved", "seed=1")
    assert run_command(["sync", "moved"]) == 0
    moved = client("moved/mlflow.db")
    assert moved.get_run(first.run_id).data.tags["mlflow.note.content"] == "The *good* seed"
    assert Path(moved.download_artifacts(first.run_id, "notes/day 1.txt")).read_text() == "it wobbles"
    assert len(list(Path("moved/mlflow-artifacts").glob("*/artifacts/policy.safetensors"))) == 2
    assert not Path("runs").exists()


def test_a_run_in_a_copied_project_belongs_to_the_copys_store_and_one_copied_alone_to_its_own():
    train(*TINY, "run_dir=out/first")
    shutil.copytree("out", "alone/out")
    shutil.copytree("out", "copy/out")
    Path("copy/runs").mkdir()
    stores = [Address.of_run(runner.RunFolder(f"{it}/out/first")).file for it in ("copy", "alone")]
    assert stores == [Path("copy/runs/mlflow.db").resolve(), Path("runs/mlflow.db").resolve()]


def test_a_store_that_a_reader_makes_meanwhile_is_not_replaced(empty_store, monkeypatch):
    from runner_plugins.integrations.mlflow import embedded

    readers = []

    def slow_client(uri, _):
        if uri.endswith(".partial"):
            shutil.copy(empty_store, Address(uri).file)
            readers.append(sqlite3.connect(shutil.copy(empty_store, "runs/mlflow.db")))
        return client(uri)

    monkeypatch.setattr(embedded, "MlflowClient", slow_client)
    train(*TINY)
    assert run_command(["sync"]) == 0
    assert readers[0].execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]
    assert not list(Path("runs").glob("*.partial"))


def test_a_store_whose_tables_another_program_is_making_is_waited_for(empty_store, monkeypatch):
    from runner_plugins.integrations.mlflow import embedded

    Path("mlflow.db").touch()
    sizes = []

    def other_program_finishes(seconds):
        sizes.append(Path("mlflow.db").stat().st_size)
        shutil.copy(empty_store, "mlflow.db")

    monkeypatch.setattr(embedded, "_QUIET", 1e6)
    monkeypatch.setattr(embedded.time, "sleep", other_program_finishes)
    embedded.open_store(Address.choose(None, "."))
    assert sizes == [0]


class BusyUploader:
    """One that is still at work when the command ends."""

    returncode = None

    def __init__(self, *arguments, **options):
        self.stdin = self

    def write(self, line):
        pass

    def communicate(self, timeout):
        raise subprocess.TimeoutExpired("uploader", timeout)


@pytest.mark.parametrize("made", [False, True])
def test_mlflow_ui_is_named_only_once_its_store_exists(made, monkeypatch, capsys):
    monkeypatch.setattr(uploader_process.subprocess, "Popen", BusyUploader)
    if made:
        Path("mlflow.db").touch()
    uploader = uploader_process.UploaderProcess(Store)
    uploader.follow(runner.RunFolder("run"), Store.choose(None, "."))
    uploader.close()
    said = capsys.readouterr().err
    assert ("mlflow ui" in said, "runner sync run" in said) == (made, not made)


UNUSABLE = ["file:///tmp/mlruns", "file:./mlruns", "./mlruns", "localhost:5000", "sqlite:///:memory:", "s3://bucket/a"]


@pytest.mark.parametrize("uri", [*UNUSABLE, "databricks_runs", "http://me:hunter2@", "http://host:port", "sqlite://"])
def test_an_inherited_address_that_cannot_work_gives_way_to_the_roots_store(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    address = Address.choose(None, "out")
    assert address.file == Path("out/mlflow.db").resolve()
    assert "MLFLOW_TRACKING_URI" in address.note and "hunter2" not in address.note
    with pytest.raises(runner.InputError, match=r"callbacks\.mlflow\.uri"):
        Address.choose(runner.provisional.redact(uri), "out")


@pytest.mark.slow
def test_training_goes_on_under_an_inherited_file_store(store, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("mlruns").absolute().as_uri())
    monkeypatch.setattr(uploader_process, "PATIENCE", 600)
    assert train(*TINY, "callbacks=[mlflow]").record["status"] == "finished"
    assert capsys.readouterr().err.count("Runner uses runs/mlflow.db instead") == 1
    assert [run.info.status for run in runs_in(store)] == ["FINISHED"]
    assert not Path("mlruns").exists()


def test_the_options_of_a_sqlite_address_are_no_part_of_its_files_name():
    address = Address.choose("sqlite:///shared.db?timeout=30", "runs")
    assert address.file == Path("shared.db").resolve() and address.uri.endswith("shared.db?timeout=30")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("user", "folder"), [("me@lab.test", "/Users/me@lab.test"), pytest.param("", "/Shared", marks=pytest.mark.slow)]
)
def test_a_databricks_workspace_gets_the_study_by_its_absolute_path(user, folder, offline_ray):
    train(*TINY, "study=poles")
    assert f"{folder}/poles FINISHED" in offline_ray("-m", "databricks_stand_in", user)


@pytest.mark.slow
def test_a_run_that_the_page_deletes_stays_in_mlflow_with_its_curve_and_its_policy(store):
    folder = train(*TINY, "run_dir=runs/gone")
    curve, policy, sent = sorted(folder.curve("episode/return")), folder.policy_file.read_bytes(), synced(store)
    Root(Path("runs")).delete("gone")
    assert not folder.dir.exists()
    train(*TINY, "study=later")
    kept = synced(store)
    assert (kept.info.run_id, kept.info.status) == (sent.info.run_id, "FINISHED")
    assert curve and curve_in(store, kept) == curve
    assert Path(store.download_artifacts(kept.info.run_id, "policy.safetensors", ".")).read_bytes() == policy
