import json

import numpy as np
import pytest
import toy_games
from support import fingerprint, in_pieces, refusal, train

from runner.cli.main import run_command
from runner_plugins.curriculum.samplers import sampler

PAID = ("env=gym", f"env.id={toy_games.__file__}:Paid", "env.copies=2", "updater.horizon=5", "updater.epochs=1")


def lessons(*texts):
    return "+coach=curriculum", f"coach.curriculum.lessons=[{','.join(f'{{{text}}}' for text in texts)}]"


def series(run, key):
    return [row[key] for row, _ in run.metrics() if key in row]


def starts(run):
    return [(lesson["name"], lesson["step"]) for lesson in run.record["notes"].get("lessons", [])]


def draws(declared):
    draw, rng = sampler(declared, "x"), np.random.default_rng(0)
    return np.array([draw(rng) for _ in range(4000)])


def test_samplers_follow_their_distributions():
    uniform, gaussian = draws({"uniform": [2, 4]}), draws({"Gaussian": [5, 2]})
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((2, 3, 4), abs=0.04)
    assert (gaussian.mean(), gaussian.std()) == pytest.approx((5, 2), abs=0.1)
    ranges = draws({"ranges": [[0, 1], [10, 13]]})
    assert not ((ranges > 1) & (ranges < 10)).any()
    assert (ranges > 1).mean() == pytest.approx(3 / 4, abs=0.03)
    assert set(draws({"integers": [1, 3]})) == {1, 2, 3}
    assert sampler({"constant": {"a": 1}}, "x")(None) == {"a": 1}


def test_smoothing_gives_0_75_and_then_0_9375():
    plan = lessons("parameters:{pay:1},until_return:0.9,min_episodes:10", "name:next,parameters:{pay:2}")
    run = train(*PAID, *plan, "steps=30", "log_every=1")
    assert series(run, "curriculum/smoothed_return") == [0.75, 0.9375]
    assert starts(run) == [("next", 20)]


def test_smoothing_from_zero_does_not_pass_a_negative_return_that_falls_short(capsys):
    run = train(*PAID, *lessons("parameters:{pay:-200},until_return:-160,min_episodes:1", "name:next"), "steps=30")
    assert starts(run) == []
    assert "The budget ran out in the lesson 0" in capsys.readouterr().err


def test_a_lesson_lasts_its_minimum_of_episodes_that_began_in_it():
    first = "parameters:{pay:9},until_progress:0.25,min_episodes:1"
    run = train(*PAID, *lessons(first, "parameters:{pay:2},until_return:1,min_episodes:19", "name:last"), "steps=80")
    # Two episodes of the first lesson are under way at step 20, so only 18 of the second have ended by step 40.
    assert starts(run) == [("1", 20), ("last", 50)]
    assert series(run, "episode/return") == [9] * 22 + [2] * 58
    assert series(run, "curriculum/lesson") == [0, 1, 2, 2]


def test_evaluation_plays_and_names_the_last_lesson_unless_told_another(capsys):
    plan = lessons("name:easy,parameters:{pay:1,length:2},until_return:99", "name:hard,parameters:{length:7}")
    run = train(*PAID, *plan, "steps=10")
    assert (run.record["eval"]["lesson"], run.record["eval"]["mean"]) == ("hard", 7)
    capsys.readouterr()
    assert run_command(["eval", str(run.dir), "--json", "evaluator.lesson=easy"]) == 0
    verdict = json.loads(capsys.readouterr().out)
    assert (verdict["lesson"], verdict["mean"]) == ("easy", 2)


@pytest.mark.slow
def test_draws_and_lessons_are_the_same_in_workers_and_after_a_resume():
    first = "parameters:{pay:{uniform:[0,1]},length:{integers:[3,7]}},until_progress:0.25,min_episodes:1"
    settings = (*PAID, *lessons(first, "parameters:{pay:{gaussian:[10,1]},length:3}"), "steps=80")
    whole = train(*settings)
    returns = series(whole, "episode/return")
    assert len(set(returns)) == len(returns)
    assert returns[0] < 7 < 15 < returns[-1]
    # It stops at the very boundary where the lesson changes, with episodes of the old one under way.
    train(*settings, "run_dir=pieces", "env.workers=1", "stop_after=20")
    pieces = in_pieces(*settings, "run_dir=pieces", stop_after=40)
    assert (fingerprint(pieces), starts(pieces)) == (fingerprint(whole), [("1", 20)])


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["episodes", "threaded", "pool"])
def test_lessons_advance_and_resume_under_every_trainer(trainer):
    plan = lessons("parameters:{pay:1},until_return:0.9,min_episodes:5", "parameters:{pay:{uniform:[2,3]}}")
    settings = (*PAID, *plan, f"trainer={trainer}", "steps=60")
    whole = train(*settings)
    assert series(whole, "episode/return")[0] == 1 < series(whole, "episode/return")[-1]
    assert fingerprint(in_pieces(*settings, "run_dir=pieces", stop_after=30)) == fingerprint(whole)


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("+coach=curriculum",), "lessons is empty"),
        (lessons("name:a", "name:b"), "lessons.0 would never end"),
        (lessons("until_return:1"), "is the last lesson"),
        (lessons("until_retrun:1"), "Did you mean coach.curriculum.lessons.0.until_return?"),
        (lessons("until_return:1", "parameters:{pay:1}"), "lessons.0.parameters lacks pay"),
        (lessons("parameters:{pay:{unifrom:[0,1]}}"), "Did you mean uniform?"),
        (lessons("parameters:{pay:{uniform:[2,1]}}"), "LOW before HIGH"),
        (lessons("parameters:{pay:{ranges:[1,2]}}"), "ranges must be [[LOW, HIGH]"),
        (lessons("parameters:{pay:1,lenght:2}"), "would do nothing. Did you mean length?"),
        ((*lessons("name:a"), "evaluator.lesson=b"), "The lessons are: a"),
    ],
)
def test_bad_input_is_refused_with_its_cause(capsys, words, cause):
    assert cause in refusal(capsys, *PAID, *words)


def test_a_lesson_without_a_learner_ends():
    plan = lessons("parameters:{contrarians:0},until_progress:0.1", "name:joined,parameters:{contrarians:2}")
    words = ("env=opposites", "env.copies=2", "updater.horizon=32", "updater.epochs=1", "evaluator.episodes=1")
    run = train(*words, *plan, "behaviours.matcher.agent=random", "behaviours.contrarian.steps=64", "steps=2000")
    assert [name for name, _ in starts(run)] == ["joined"]
    assert run.record["behaviours"]["contrarian"]["updates"]


def test_demons_are_scored_beside_a_behaviour_that_training_has_not_met(capsys):
    plan = lessons("parameters:{contrarians:0},until_return:1000", "parameters:{contrarians:2}")
    demons = ("aux=[horde]", "evaluators=[predictions]", "evaluators.predictions.figures=false")
    run = train("env=opposites", "env.copies=2", "updater.horizon=8", "steps=16", *plan, *demons)
    assert "value" in json.loads((run.dir / "predictions.json").read_text())


@pytest.mark.slow
def test_demons_whose_behaviour_has_left_are_scored_in_the_last_lesson_that_it_plays_in():
    plan = lessons("parameters:{contrarians:2},until_progress:0.3,min_episodes:1", "parameters:{contrarians:0}")
    demons = ("aux=[horde]", "evaluators=[predictions]", "evaluators.predictions.figures=false")
    run = train("env=opposites", "env.copies=2", "updater.horizon=8", "steps=400", *plan, *demons)
    assert starts(run)
    assert {"matcher/value", "contrarian/value"} <= json.loads((run.dir / "predictions.json").read_text()).keys()
    assert series(run, "final/predictions/contrarian/value/actual")[-1] > 1
