"""Resuming a W&B run online. No test may reach W&B, so a stand-in takes the place of `wandb.init`."""

from types import SimpleNamespace

import pytest
from support import TINY, train
from tracker_files import offline_wandb, points_of_history  # noqa: F401
from trackers import rewrite

from runner.cli.main import run_command

pytestmark = pytest.mark.usefixtures("offline_wandb")

FIRST = [{"step": 1, "loss": 1, "fit_seconds": 5}, {"step": 2, "loss": 2}, {"step": 2, "loss": 2}]


class OnlineRun:
    """As W&B documents it: a resumed run goes on at its next step, and no earlier step can be written."""

    def __init__(self, id):
        self.id, self.url, self.rows, self.summary = id, f"http://127.0.0.1/me/default/runs/{id}", [], {}

    @property
    def step(self):
        return len(self.rows)

    def log(self, row, step, commit):
        assert step == self.step
        self.rows.append(row)

    def define_metric(self, name, **options):
        pass

    def finish(self, exit_code):
        self.exit_code = exit_code

    @property
    def loss(self):
        return points_of_history(self.rows)["loss"]


def go_online(monkeypatch):
    import wandb

    runs = {}

    def init(id, mode, resume, group, **options):
        assert (mode, resume) == ("online", "allow")
        run = runs.setdefault(id, OnlineRun(id))
        run.group, run.settings = group, SimpleNamespace(sync_dir=".")
        return run

    settings = SimpleNamespace(
        mode="online",
        base_url=wandb.Settings().base_url,
        **dict.fromkeys(["project", "entity", "run_group", "run_name"]),
    )
    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=settings))
    return runs


@pytest.fixture
def runs(monkeypatch):
    return go_online(monkeypatch)


def send(folder, rows, **record):
    rewrite(folder, rows, **record)
    assert run_command(["sync", "--to", "wandb"]) == 0


def test_rows_that_a_resume_writes_again_are_not_sent_again(runs):
    send(folder := train(*TINY), FIRST, status="failed")
    (run,) = runs.values()
    assert run.exit_code == 1
    send(folder, [FIRST[0] | {"fit_seconds": 9}, FIRST[1]], status="stopped")
    send(folder, [*FIRST, {"step": 2, "loss": 2}, {"step": 3, "final/return": 1}], status="finished")
    send(folder, [*FIRST, {"step": 2, "loss": 2}, {"step": 3, "final/return": 8}], status="finished")
    assert (list(runs.values()), run.loss, run.exit_code) == ([run], [(1, 1), (2, 2), (2, 2), (2, 2)], 0)
    assert run.rows[-1]["final/return"] == 8


def test_rows_that_never_arrived_are_sent_again(runs):
    send(folder := train(*TINY), FIRST, status="failed")
    (run,) = runs.values()
    del run.rows[1:]
    send(folder, FIRST, status="finished")
    assert run.loss == [(1, 1), (2, 2), (2, 2)]


@pytest.mark.parametrize("again", [[FIRST[0], {"step": 2, "loss": 7}], FIRST[:1]], ids=["another value", "fewer rows"])
def test_a_resume_that_goes_another_way_gets_a_new_run_and_the_old_one_leaves_the_group(runs, again):
    send(folder := train(*TINY), FIRST, status="failed")
    send(folder, again, status="finished")
    send(folder, again, status="finished")
    old, new = runs.values()
    assert (old.group, new.group, new.loss) == ("replaced", folder.dir.parent.name, folder.curve("loss"))


def test_a_run_whose_file_has_lost_rows_is_not_replaced(runs):
    send(folder := train(*TINY), FIRST, status="failed")
    send(folder, [{"step": 3, "loss": 3}], status="finished", lost_metrics=True)
    assert [run.loss for run in runs.values()] == [[(1, 1), (2, 2), (2, 2), (3, 3)]]


def test_an_offline_run_goes_online_only_when_wandb_is_named(monkeypatch):
    from runner_plugins.integrations.mlflow.run_sync import RunSync

    monkeypatch.setattr(RunSync, "update", lambda self: None)
    send(folder := train(*TINY), FIRST)
    runs = go_online(monkeypatch)
    assert (run_command(["sync"]), runs) == (0, {})
    assert run_command(["sync", "--to", "wandb"]) == 0
    assert [run.loss for run in runs.values()] == [folder.curve("loss")]
    assert not list(folder.dir.glob("wandb/offline-*"))


def test_a_missing_login_is_one_error_and_nothing_is_lost(runs, monkeypatch, capsys):
    import wandb

    def refuse(**options):
        raise wandb.errors.UsageError("No API key configured. Use `wandb login` to log in.")

    folders = [train(*TINY, f"seed={seed}") for seed in (1, 2)]
    with monkeypatch.context() as patch:
        patch.setattr(wandb, "init", refuse)
        assert run_command(["sync", "--to", "wandb"]) == 1
    assert capsys.readouterr().err.count("wandb login") == 1
    assert run_command(["sync", "--to", "wandb"]) == 0
    assert [points_of_history(it.rows)["episode/return"] for it in runs.values()] == [it.curve() for it in folders]
