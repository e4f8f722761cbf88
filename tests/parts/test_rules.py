"""`agent=rule.py:act` scores the user's own function or class, and reports draw it as a level line."""

import csv
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from support import TINY, refusal, train, write
from trading import RULES, market

import runner
from runner import provisional
from runner.cli.main import run_command
from runner_plugins.apps.report import command, figures

TEST = ("env.kwargs.csv=test.csv", "evaluator.episodes=3", "evaluator.copies=2")


@pytest.mark.slow
def test_a_function_is_scored_without_training_and_again_when_it_is_edited(capsys):
    words = (*market(), *TEST, "agent=rule.py:act")
    run = train(*words)
    # The price 0.1 is not above 0.1, though its float32 is.
    assert (run.record["steps"], run.record["eval"]["returns"], run.record["eval"]["success"]) == (0, [24.0] * 3, 1)
    assert train(*words, "agent.above=3.5").record["eval"]["mean"] == 18
    capsys.readouterr()
    assert run_command(["eval", str(run.dir), "--json", "env.kwargs.csv=train.csv"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == 4
    assert [it.step for it in provisional.frames(provisional.open_saved(str(run.dir)))][-1] == 5
    with pytest.raises(runner.InputError, match="trust"):
        runner.load_policy(run.dir)
    assert runner.load_policy(run.dir, plugins=["rule.py:act"]).act(np.array([3.0])) == 2
    write("rule.py", RULES.replace("2.0", "1.0"))
    assert (edited := train(*words)).dir != run.dir and edited.record["eval"]["mean"] == 12


def test_a_class_starts_each_episode_anew_in_each_copy():
    assert train(*market(), *TEST, "agent=rule.py:EveryOther").record["eval"]["returns"] == [3 - 2 + 4] * 3


@pytest.mark.parametrize(
    ("task", "rule", "score"),
    [
        (("env=vector", "env.id=MountainCarContinuous-v0"), "[1.0 if observation[1] >= 0 else -1.0]", (85, 100)),
        (("env=tictactoe",), "mask.argmax()", (0, 0)),
    ],
)
def test_a_rule_plays_batched_envs_and_games_with_masks(task, rule, score):
    write("rule.py", f"def act(observation, mask):\n    return {rule}")
    assert score[0] <= train(*task, "agent=rule.py:act", "evaluator.episodes=2").record["eval"]["mean"] <= score[1]


@pytest.mark.parametrize("frames", [1, 3])
def test_a_rule_sees_the_observation_that_the_env_gave(frames):
    spaces = gym.spaces
    inner = spaces.Tuple([spaces.Discrete(4, start=2), spaces.MultiDiscrete([[2, 3]]), spaces.MultiBinary(3)])
    images = {"rgb": spaces.Box(0, 255, (5, 6, 3), np.uint8), "grey": spaces.Box(0, 255, (5, 5), np.uint8)}
    space = spaces.Dict({"inner": inner, "grid": spaces.Box(-1, 1, (2, 2)), **images}, seed=0)
    codec, encoded = runner.Spaces(space, spaces.Discrete(2), frames).observation, None
    for _ in range(4):
        encoded = codec.encode(observation := space.sample(), encoded)
        assert data_equivalence(codec.decode(np.array([encoded])[0]), observation, exact=True)


@pytest.mark.parametrize(
    ("code", "word", "named"),
    [
        ("def act(observation): return 2", "agent=rule.py:act", "returned 2, which is no action of Discrete(2)"),
        ("def act(observation): pass", "agent=rule.py:act", "returned None"),
        ("def act(): pass", "agent=rule.py:act", "must take the observation"),
        ("def act(observation): pass", "agent=rule.py", "agent=rule.py:act"),
    ],
)
def test_a_rule_that_cannot_act_is_refused_before_a_run_is_made(code, word, named, capsys):
    write("rule.py", code)
    assert named in refusal(capsys, "env=cartpole", "callbacks=[]", word)


@pytest.fixture
def report(monkeypatch):
    """Runs the command, and gives its figure of curves and its scores. No figure is saved, as that is slow."""

    def run(*words):
        drawn = []
        monkeypatch.setattr(command, "save_figures", lambda it, _: drawn.append(figures._curves(it, "steps")) or [])
        assert run_command(["report", *words]) == 0
        return drawn[0], list(csv.DictReader(Path("runs/report/scores.csv").read_text("utf-8-sig").splitlines()))

    return run


def heights(axes):
    return [set(line.get_ydata()) for line in axes.lines]


def legend(figure):
    return {text.get_text() for text in figure.legends[0].texts}


@pytest.mark.slow
def test_a_report_joins_runs_that_were_scored_on_one_env_and_draws_baselines_as_level_lines(report, capsys):
    task, held_out = market(), "evaluator.env.kwargs.csv=test.csv"
    train(*TINY, *task, "env.kwargs.csv=train.csv", held_out)
    train(*task, *TEST, "agent=rule.py:act")
    chance = train(*task, *TEST, "agent=random", "steps=1").record["eval"]["mean"]
    figure, scores = report()
    (panel,) = figure.axes
    assert panel.get_ylabel() == "evaluation return"
    assert len(heights(panel)) == 3 and {24.0} in heights(panel) and {chance} in heights(panel)
    assert legend(figure) == {"ppo", "rule.py:act (baseline)", "random (baseline)"}
    (rule,) = (row for row in scores if row["group"] == "rule.py:act")
    assert (len(scores), rule["mean"], rule["mean success"], rule["steps"]) == (3, "24.0", "1.0", "0")

    capsys.readouterr()
    figure, _ = report("--metric", "episode/success")
    assert {1.0} in heights(figure.axes[0]) and "ppo (on its training env)" in legend(figure)
    assert "--metric eval/success" in capsys.readouterr().err

    train(*task, "agent=rule.py:EveryOther", "env.kwargs.csv=train.csv")
    figure, scores = report("--metric", "episode/length")
    panels = {axes.get_title().rpartition("=")[2]: axes for axes in figure.axes}
    assert heights(panels["train.csv"]) == [{4}] and heights(panels["test.csv"]) == [{5}, {5}, {4}]
    assert [row["IQM length"] for row in scores] == ["5.0", "5.0", "5.0", "4.0"]


def test_a_seed_on_which_a_rule_failed_counts_against_that_rule(report):
    words = (*market(), *TEST, "agent=rule.py:act")
    train(*words)
    record = (failed := train(*words, "seed=1")).record | {"status": "failed", "eval": None}
    (failed.dir / "run.json").write_text(json.dumps(record))
    assert [(row["group"], row["failed runs"]) for row in report()[1]] == [("rule.py:act", "1")]
