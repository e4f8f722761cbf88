"""TensorBoard and offline W&B, with their real libraries."""

import shutil

import numpy as np
import pytest
from support import TINY, command, kill_after_checkpoint, refusal, train, wait_until, write
from tracker_files import offline_wandb, points_in, tensorboard_points, tensorboard_reader, wandb_run  # noqa: F401
from trackers import client, curve_in, rewrite, runs_in

import runner
from runner.cli.main import run_command
from runner_plugins.tracking import uploader_process

pytestmark = pytest.mark.usefixtures("offline_wandb")

BOTH = "callbacks=[tensorboard,wandb]"


@pytest.fixture
def patient(monkeypatch):
    """However busy the machine is, the uploaders have ended when the command does."""
    monkeypatch.setattr(uploader_process, "PATIENCE", 600)


def sync(root="runs"):
    assert run_command(["sync", str(root), "--to", "tensorboard", "--to", "wandb"]) == 0


def assert_each_point_once(folder):
    assert tensorboard_points(folder) == points_in(folder, np.float32)
    assert wandb_run(folder).points == points_in(folder)


def files_of(folder):
    """W&B's service writes to its debug logs for as long as it lives."""
    files = (it for top in ("tensorboard", "wandb") for it in folder.dir.glob(f"{top}/**/*.*"))
    return {it: it.read_bytes() for it in files if it.suffix != ".log"}


@pytest.mark.slow
def test_a_finished_run_that_is_run_again_with_the_trackers_arrives_whole(patient, capsys):
    weights = train(*TINY, "updater.gamma=0.9").record["weights_sha256"]
    folder = train(*TINY, "updater.gamma=0.9", BOTH, "callbacks.wandb.project=poles")
    assert (folder.record["weights_sha256"], folder.record["resumes"]) == (weights, [])
    assert_each_point_once(folder)
    run = wandb_run(folder)
    assert (run.info.project, run.config["updater"]["gamma"], run.exit_code) == ("poles", 0.9, 0)
    assert run.summary["final/return"] == folder.record["eval"]["mean"]
    assert {run.axes[key] for key in run.points} == {"step"}
    assert "tensorboard --logdir runs/default/" in capsys.readouterr().err
    before = files_of(folder)
    assert run_command(["sync", "--to", "tensorboard", "--to", "wandb"]) == 0
    assert files_of(folder) == before


def test_each_point_stands_once_after_a_stop_and_after_a_resume_that_cuts_the_metrics_back():
    folder = train(*TINY, "stop_after=64")
    sync()
    first, open_page = wandb_run(folder), tensorboard_reader(folder)
    assert (first.exit_code, "final/return" in first.summary) == (255, False)
    train(*TINY)
    sync()
    assert_each_point_once(folder)
    assert tensorboard_points(folder, open_page) == points_in(folder, np.float32)
    rewrite(folder, [{"step": 1, "loss": 1}, {"step": 1, "loss": 1}, {"step": 2, "loss": 7}])
    sync()
    assert_each_point_once(folder)
    assert tensorboard_points(folder, open_page) == {"loss": [(1, 1), (1, 1), (2, 7)]}
    assert wandb_run(folder).info.run_id == first.info.run_id


def test_an_earlier_stage_has_its_name_before_its_keys():
    folder = train(*TINY)
    rewrite(folder, [{"step": 9, "loss": 1, "stage": "fit"}, {"step": 2, "loss": 3, "é (x)": 4}])
    sync()
    expected = {"fit/loss": [(9, 1)], "loss": [(2, 3)], "é (x)": [(2, 4)]}
    assert tensorboard_points(folder) == wandb_run(folder).points == expected


def test_files_that_are_torn_or_deleted_are_mended_and_the_users_own_are_kept():
    folder = train(*TINY, "stop_after=64")
    sync()
    (events,) = folder.dir.glob("tensorboard/*")
    events.write_bytes(events.read_bytes() + b"half a record")
    train(*TINY)
    sync()
    assert_each_point_once(folder)
    events.unlink()
    shutil.rmtree(folder.dir / "wandb")
    own = write(folder.dir / "tensorboard/events.out.tfevents.1.mine", "")
    sync()
    assert_each_point_once(folder)
    assert own.exists()


def test_seeds_share_a_group_wherever_their_folders_are():
    folders = [train(*TINY, f"seed={seed}", f"run_dir=runs/{seed}") for seed in (1, 2)]
    folders += [train(*TINY, "seed=3"), train(*TINY, "updater.gamma=0.5", "run_dir=runs/other")]
    sync()
    runs = [wandb_run(it).info for it in folders]
    assert [it.run_group == runs[0].run_group for it in runs] == [True, True, True, False]
    assert len({it.run_id for it in runs}) == 4


def test_no_secret_reaches_a_tracker_and_wandb_gathers_nothing_by_itself(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "f00d" * 10)
    monkeypatch.setenv("SIM_TOKEN", "hunter2hunter2")
    write("sim.py", "import gymnasium\ndef make(token, url, **more): return gymnasium.make('CartPole-v1', **more)")
    kwargs = ("env.kwargs.token=${oc.env:SIM_TOKEN}", "env.kwargs.url=http://me:swordfish@127.0.0.1")
    folder = train(*TINY, "env=gym", "env.id=sim.py:make", *kwargs)
    sync()
    held = b"".join(files_of(folder).values())
    assert b"sim.py:make" in held
    assert not [it for it in (b"f00df00d", b"hunter2", b"swordfish") if it in held]
    assert not wandb_run(folder).kinds & {"environment", "stats", "output", "output_raw", "files"}


def test_sync_by_itself_feeds_only_the_trackers_that_a_run_has_used(monkeypatch):
    from runner_plugins.integrations.mlflow.run_sync import RunSync

    monkeypatch.setattr(RunSync, "update", lambda self: None)
    used, unused = train(*TINY, "stop_after=64"), train(*TINY, "seed=1")
    sync(used.dir)
    train(*TINY)
    assert run_command(["sync"]) == 0
    assert_each_point_once(used)
    assert not files_of(unused)


def test_a_name_that_wandb_would_refuse_is_refused_before_training(capsys):
    assert "callbacks.wandb.project" in refusal(capsys, *TINY, "+callbacks=wandb", "callbacks.wandb.project=a/b")


@pytest.mark.slow
def test_a_killed_run_resumes_with_each_point_once_and_training_imports_no_tracker():
    write(
        "pure.py",
        """
        import sys, runner
        class Pure:
            @runner.hookimpl
            def on_train_end(self):
                assert not {"wandb", "tensorboard"} & set(sys.modules)
        @runner.hookimpl
        def runner_register(registry):
            registry.add("callback", "pure", Pure)
        """,
    )
    words = (*TINY, "steps=20000", "plugins=[pure.py]", "callbacks=[checkpoint,tensorboard,wandb,pure]")
    kill_after_checkpoint("run", *words, "callbacks.checkpoint.every=8000", delay=0.1)
    folder = runner.RunFolder("run")
    sync("run")
    assert wandb_run(folder).summary["runner/status"] == "dead"
    done = command(*words, "run_dir=run")
    assert done.returncode == 0, done.stderr
    wait_until(lambda: '"complete": null' not in (folder.dir / ".wandb.json").read_text())
    sync("run")
    assert_each_point_once(folder)


@pytest.mark.slow
def test_a_sweep_feeds_each_run_and_fresh_makes_a_new_one(patient):
    runner.sweep(*TINY, BOTH, "seed=1,2", "launcher.rehearse=false")
    first, second = runner.RunFolder.under("runs")
    assert_each_point_once(first)
    assert_each_point_once(second)
    earlier = wandb_run(first).info
    train(*TINY, BOTH, "seed=1", "fresh=true")
    assert_each_point_once(first)
    assert (wandb_run(first).info.run_group, wandb_run(first).info.run_id != earlier.run_id) == (
        earlier.run_group,
        True,
    )


@pytest.mark.slow
def test_a_finished_run_that_is_run_again_with_mlflow_arrives_there(patient):
    folder = train(*TINY)
    train(*TINY, "callbacks=[mlflow]")
    (run,) = runs_in(client())
    assert curve_in(client(), run) == sorted(folder.curve())


@pytest.mark.slow
def test_a_tracker_that_is_switched_off_stops_no_run(patient, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert train(*TINY, "callbacks=[wandb]").state == "finished"
    assert "W&B is not up to date. It is switched off" in capsys.readouterr().err
