"""The shipped experiments for many agents and curricula, at their full budgets."""

import math
import shutil
import statistics
import time

import pytest
from pettingzoo.utils.env_logger import EnvLogger
from support import fingerprint, kill_after_checkpoint, train

import runner

pytestmark = pytest.mark.slow
SEEDS = (0, 1, 2)


class Fork:
    """Copies the run's folder once, when it has saved with 80% of its budget spent."""

    asked = False

    @runner.hookimpl
    def on_boundary(self, run):
        if self.asked and not runner.RunFolder("fork").exists:
            shutil.copytree(run.dir, "fork")
        if not self.asked and run.progress >= 0.8:
            self.asked = True
            run.checkpoint()


def coaching(run):
    rows = [row for row, _ in run.metrics()]
    return [(row["step"], key, row[key]) for row in rows for key in row if key.startswith(("self_play", "curriculum"))]


def check_kill(run, *arguments):
    """Go on from the fork with the real command, kill that, and resume."""
    kill_after_checkpoint("fork", *arguments, "callbacks=[]", "callbacks.checkpoint.every=500")
    resumed = train(*arguments, "run_dir=fork")
    assert [resume["exact"] for resume in resumed.record["resumes"]] == [True, True]
    assert fingerprint(resumed) == fingerprint(run)
    assert (coaching(resumed), resumed.record["notes"].get("lessons")) == (
        coaching(run),
        run.record["notes"].get("lessons"),
    )
    assert resumed.record["eval"] == run.record["eval"]


def test_a_curriculum_solves_doorkey_where_the_same_budget_without_it_does_not():
    experiment, taught, untaught = "experiment=doorkey_curriculum", [], []
    for seed in SEEDS:
        untaught.append(train(experiment, f"seed={seed}", "coach=[]").record["eval"]["mean"])
        run = train(experiment, f"seed={seed}", callbacks=[Fork()] if seed == 1 else [])
        taught.append(run.record["eval"]["mean"])
        print(
            f"seed {seed}: {taught[-1]:.3f} with, {untaught[-1]:.3f} without; {run.record['notes']}",
            flush=True,
        )
        assert run.record["eval"]["lesson"] == "8x8"
        if seed == 1:
            assert run.record["notes"]["lessons"], "a run that never changes lesson would prove nothing here"
            check_kill(run, experiment, "seed=1")
    assert min(taught) >= 0.8
    assert statistics.median(untaught) < 0.2


def test_self_play_beats_a_random_player_at_tictactoe_without_an_illegal_move(monkeypatch):
    illegal, experiment = [], "experiment=tictactoe_self_play"
    monkeypatch.setattr(EnvLogger, "warn_on_illegal_move", lambda: illegal.append(1))
    start = time.process_time()
    run = train(experiment, callbacks=[Fork()])
    score = {key: it for key, it in run.record["eval"]["metrics"].items() if key.endswith(("wins", "draws", "losses"))}
    print(score, f"in {time.process_time() - start:.0f} s of CPU", coaching(run)[-2:], flush=True)
    assert [sum(it for key, it in score.items() if key.startswith(team)) for team in ("player_1", "player_2")] == [
        500
    ] * 2
    assert score["wins"] >= 800
    assert score["losses"] <= 50
    assert not illegal
    check_kill(run, experiment)
    untrained = train(experiment, "steps=1", "updater.lr=0", "evaluator.episodes=200").record["eval"]["metrics"]
    assert untrained["wins"] < 160 or untrained["losses"] > 10
    train(experiment, "steps=1", "env.masks=false", "evaluator.episodes=2")
    assert illegal


def test_two_behaviours_learn_opposite_actions_though_one_comes_late():
    experiment = "experiment=two_behaviours"
    run = train(experiment, callbacks=[Fork()])
    learned = {name: (it["agent"], it["eval"]["mean"]) for name, it in run.record["behaviours"].items()}
    assert learned == {"matcher": ("ppo", 10), "contrarian": ("dqn", 10)}
    assert 5000 < min(row["step"] for row, _ in run.metrics() if "contrarian/episode/return" in row) < 5500
    check_kill(run, experiment)
    # What one policy gains as a matcher it loses as a contrarian.
    assert (
        train(
            experiment, "steps=2000", "env.behaviours.contrarian_0=matcher", "env.behaviours.contrarian_1=matcher"
        ).record["eval"]["mean"]
        == 5
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("agent", ["mappo", "ppo"])
def test_central_and_independent_critics_beat_random_play_on_simple_spread(agent, seed):
    arguments, killed = ("experiment=mappo_spread", f"agent={agent}", f"seed={seed}"), (agent, seed) == ("mappo", 0)
    run = train(*arguments, callbacks=[Fork()] if killed else [])
    random = train(*arguments, "agent=random", "steps=1", "env.copies=1")
    returns = [it.record["eval"]["returns"] for it in (run, random)]
    (learned, chance), errors = map(statistics.fmean, returns), [statistics.stdev(it) / 10 for it in returns]
    margin = (learned - chance) / math.hypot(*errors)
    print(f"{agent} {seed}: {learned:.2f} against {chance:.2f}, {errors=}, {margin=:.1f}", flush=True)
    assert [len(it) for it in returns] == [100, 100]
    assert margin >= 5
    if killed:
        check_kill(run, *arguments)
