"""`evaluator.env` changes the env for evaluation alone."""

import json
import os

import pytest
from support import TINY, refusal, train, write
from trading import market

import runner
from runner import provisional
from runner.cli.main import run_command

HELD_OUT = "evaluator.env.kwargs.csv=test.csv"


def evaluated(capsys, run, *words):
    capsys.readouterr()
    assert run_command(["eval", str(run.dir), "--json", *words]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_evaluation_play_and_the_best_policy_use_it_and_training_does_not(capsys):
    words = (*TINY, *market(), "env.kwargs.csv=train.csv")
    run = train(*words, HELD_OUT, "+evaluators=episodes")
    rows = [row for row, _ in run.metrics()]
    assert {row["episode/length"] for row in rows if "episode/length" in row} == {4}
    assert run.record["eval"]["lengths"] == [5, 5]
    scores = {row["step"]: row["eval/return"] for row in rows if "eval/return" in row and row["step"]}
    best = provisional.read_policy(run.checkpoints / "best.safetensors")["steps"]
    assert len(scores) > 2 and scores[best] == max(scores.values())
    assert evaluated(capsys, run)["returns"] == run.record["eval"]["returns"]
    on_training = evaluated(capsys, run, "env.kwargs.csv=train.csv")
    assert on_training["lengths"] == [4, 4]
    assert on_training["mean"] == pytest.approx(run.record["eval"]["metrics"]["episodes/return"])
    other = evaluated(capsys, run, "evaluators.episodes.env.kwargs.csv=test.csv")
    assert other["metrics"]["episodes/return"] == pytest.approx(other["mean"])
    assert [it.step for it in provisional.frames(provisional.open_saved(str(run.dir)))][-1] == 5
    plain = train(*words, "root=other")
    assert (plain.dir.parent.name, plain.record["weights_sha256"]) == (
        run.dir.parent.name,
        run.record["weights_sha256"],
    )


@pytest.mark.matrix
@pytest.mark.parametrize("held_out", [HELD_OUT, "evaluator.env.kwargs.split=test"])
def test_a_rewritten_test_file_is_scored_again_and_not_trained_again(held_out, capsys):
    words = (*TINY, *market(), held_out)
    first = train(*words).record
    capsys.readouterr()
    assert train(*words).record == first and "Already finished" in capsys.readouterr().err
    write("test.csv", "1 2 3 4 5 6 7")
    second = train(*words).record
    assert (second["id"], second["resumes"], second["eval"]["lengths"]) == (first["id"], [], [7, 7])
    write("train.csv", "1 2")
    assert train(*words).record["id"] != first["id"]


def test_the_test_file_is_an_input_where_its_score_ends_the_training():
    words = (*TINY, *market(), HELD_OUT, "stop_at_return=99", "evaluator.every=64")
    first = train(*words).dir
    write("test.csv", "1 2 3")
    assert train(*words).dir != first


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("word", "named"),
    [("kwargs.width=2", "(2,)"), ("kwarg.csv=test.csv", "evaluator.env.kwargs"), ("kwargs.csv=tset.csv", "tset.csv")],
)
def test_an_env_that_cannot_be_played_is_refused_before_training(word, named, capsys):
    message = refusal(capsys, *TINY, *market(), "callbacks=[]", f"evaluator.env.{word}")
    assert "evaluator.env" in message and named in message


def test_an_env_class_of_its_own_is_copied_into_the_run_for_later_evaluation(capsys):
    words = (*TINY, *market())
    write("later.py", "import market\ndef Later(): return market.Market('test.csv')")
    run = train(*words, "evaluator.env.id=later.py:Later")
    os.remove("later.py")
    assert evaluated(capsys, run)["lengths"] == [5, 5]


def test_a_built_in_env_takes_it_too():
    run = runner.train(*TINY, "callbacks=[]", "env=pendulum", "evaluator.env.max_episode_steps=7")
    assert run.record["eval"]["lengths"] == [7, 7]
