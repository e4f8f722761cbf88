from pathlib import Path

import pytest
from support import TINY, awkward, fingerprint, toy, train

import runner
from runner.cli.commands import evaluate

PLUGIN = """
import runner

class Clock(runner.Evaluator):
    def evaluate(self, behaviours):
        return runner.Evaluation(metrics={"steps": behaviours["default"].counters.steps})

@runner.hookimpl
def runner_register(registry):
    registry.add("evaluator", "clock", Clock)
"""
SMALL = (*toy("Constant"), "env.kwargs.length=3", "env.copies=1", "updater.horizon=10", "updater.epochs=1", "steps=60")
BESIDE = ("plugins=[clock.py]", "evaluators=[clock,episodes]", "evaluators.episodes.max_steps=2")


@pytest.fixture(autouse=True)
def plugin(scratch_folder):
    Path("clock.py").write_text(PLUGIN)


def test_evaluators_run_side_by_side_each_at_its_own_interval():
    run = train(*SMALL, *BESIDE, "evaluator.every=30", "evaluators.clock.every=20")
    assert run.curve("eval/clock/steps") == [(0, 0), (20, 20), (40, 40), (60, 60)]
    assert run.curve("eval/return") == [(0, 3), (30, 3), (60, 3)]
    scores = run.record["eval"]
    assert (scores["mean"], scores["metrics"]) == (3, {"episodes/return": 2, "clock/steps": 60})


def test_a_run_that_ends_within_the_interval_is_evaluated_only_at_its_end():
    assert train(*SMALL, "evaluator.every=1000").curve("eval/return") == []


def test_an_added_evaluator_scores_a_finished_run_again_and_changes_no_weight():
    first = train(*SMALL)
    before = fingerprint(first)
    again = train(*SMALL, *BESIDE)
    assert (again.dir, fingerprint(again), again.record["eval"]["metrics"]["clock/steps"]) == (first.dir, before, 60)


def test_an_evaluator_has_the_runs_folder_in_training_and_none_under_eval():
    Path("clock.py").write_text(
        PLUGIN.replace('behaviours["default"].counters.steps', "int(bool(self.context.folder))")
    )
    run = train(*SMALL, *BESIDE)
    assert (run.record["eval"]["metrics"]["clock/steps"], runner.evaluate(run).metrics["clock/steps"]) == (1, 0)


def test_eval_runs_every_evaluator(capsys):
    evaluate.main([str(train(*SMALL, *BESIDE).dir)])
    assert "episodes/return 2" in capsys.readouterr().out


def test_a_run_stays_finished_when_scoring_it_again_fails(capsys):
    settings = (*TINY, *awkward("Faulty", fault="raise"), "steps=32")
    run = train(*settings)
    before = {file: file.read_bytes() for file in run.dir.rglob("[!.]*") if file.is_file()}
    with pytest.raises(ValueError, match="upset"):
        train(*settings, "evaluator.episodes=8", "evaluator.copies=1")
    assert {file: file.read_bytes() for file in run.dir.rglob("[!.]*") if file.is_file()} == before
    assert (run.state, "stays finished" in capsys.readouterr().err) == ("finished", True)
