"""An evaluation that was cut short says so beside its score, and a training return never passes for a score."""

import csv
import re
from pathlib import Path

import pytest
from support import TINY, train

import runner
from runner.cli.main import run_command
from runner.sweeps.progress import JobProgress

#: No CartPole falls within three steps, so both episodes are cut with a return of 3.
CUT = (*TINY, "env=cartpole", "evaluator.max_steps=3")


@pytest.fixture
def said(capsys):
    def said(*words):
        capsys.readouterr()
        assert run_command([str(word) for word in words]) == 0
        return "".join(capsys.readouterr())

    return said


def test_a_cut_shows_wherever_the_score_does(said, monkeypatch):
    monkeypatch.setattr("runner_plugins.apps.report.command.save_figures", lambda *_: [])
    words = (*CUT, "callbacks=[progress]")
    assert "3 ± 0 over 2 evaluation episodes (2 cut short)" in said(*words)
    (run,) = runner.RunFolder.under("runs")
    assert [row["final/capped"] for row, _ in run.metrics() if "final/return" in row] == [2]
    assert "3 (2 cut short)" in said("status")
    assert "over 2 episodes (2 cut short)" in said("eval", run.dir)
    assert "3 (2 cut short)" in said("-m", *words, "seed=0")
    assert "cut short" in said("report")
    for name in ("summary", "scores", "best", "runs"):
        (row,) = csv.DictReader(Path(f"runs/report/{name}.csv").read_text().splitlines())
        assert row["episodes cut short"] == "2"


def test_a_stopped_runs_training_return_is_not_in_the_column_of_evaluations(said):
    run, board = train(*CUT, "stop_after=96"), JobProgress()
    board.set(runner.Job.of(runner.compose([*CUT]), "job"), "stopped")
    training = f"{run.record['recent_return']:.4g}"
    for table in (said("status"), board.summary()):
        header, row = table.splitlines()[:2]
        cells = {name: row[slice(*re.search(name, header).span())].strip(" -") for name in ("training", "evaluation")}
        assert cells == {"training": training, "evaluation": ""}
