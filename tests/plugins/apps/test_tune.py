import csv
import json
import re
import shutil
import statistics
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from support import train, write
from sweeping import SMALL, runs

import runner
from runner.cli.main import run_command
from runner_plugins.integrations.optuna import search as optuna_search
from runner_plugins.tuning.objective import Objective
from runner_plugins.tuning.search import Search, TuneSettings

#: The reward is `quality` whatever the agent does, so the best trial is known beforehand.
KNOWN = """
import gymnasium as gym, numpy as np

class Known(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, quality):
        self.quality = quality

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.quality > 0.9:
            raise ValueError("too good to be true")
        return np.zeros(1, np.float32), self.quality, True, False, {}
"""
LR = "updater.lr=tag(log,interval(1e-7,1e-2))"
TUNE = ("-m", "runner", "tune")


def winner(study="s"):
    return json.loads(Path("runs", study, "search.json").read_text())["winner"]


@pytest.mark.slow
def test_a_search_that_is_interrupted_goes_on_prunes_and_finds_the_known_best(monkeypatch, capsys):
    import optuna

    Path("known.py").write_text(KNOWN)
    Path("search.yaml").write_text(
        "env: {name: gym, id: 'known.py:Known', kwargs: {quality: 0.5}}\nsteps: 64\nstudy: s\n"
        "tune: {trials: 9, seeds: 2, rungs: 2, confirm: 2, parallel: 1}\n"
    )
    words = ["tune", "search.yaml", *SMALL, "env.kwargs.quality=interval(0,1)", "launcher.rehearse=false"]
    advance = optuna_search.OptunaSearch._advance

    def interrupted(self, attempt):
        if (attempt.trial.number, attempt.rung) == (2, 1):
            raise KeyboardInterrupt
        advance(self, attempt)

    with monkeypatch.context() as patch:
        patch.setattr(optuna_search.OptunaSearch, "_advance", interrupted)
        assert run_command(words) == 130
    assert run_command(words) == 0
    said = capsys.readouterr().err
    assert "Resuming after 2 trials" in said
    assert re.search(r"outcome +training +evaluation", said) and re.search(r"pruned at 50% +[\d.]+ +- ", said)

    trials = optuna.load_study(study_name="search", storage="sqlite:///runs/s/optuna.db").trials
    qualities = [trial.params["env.kwargs.quality"] for trial in trials]
    assert qualities[0] == 0.5 and len(set(qualities)) == 9
    assert [trial.state.name == "FAIL" for trial in trials] == [quality > 0.9 for quality in qualities]
    assert {trial.value for trial in trials if trial.state.name == "PRUNED"} == {None}
    pruned = [name for trial in trials if trial.state.name == "PRUNED" for name in trial.user_attrs["runs"]]
    assert pruned and {runner.RunFolder(f"runs/s/{name}").record["steps"] for name in pruned} == {32}
    assert run_command(["resume", "--all"]) == 0 and "runner tune search.yaml" in capsys.readouterr().err
    assert {runner.RunFolder(f"runs/s/{name}").record["steps"] for name in pruned} == {32}
    best = max(quality for quality in qualities if quality <= 0.9)
    assert winner()["new_seeds"] == [1000, 1001] and winner()["new_returns"] == pytest.approx([best, best])

    again = train("runs/s/best.yaml", "seed=1001", "root=again")
    (original,) = (run for run in runs() if run.dir.name == "seed-1001")
    assert again.record["weights_sha256"] == original.record["weights_sha256"]
    assert run_command([*words, "tune.seeds=3"]) == 2 and "with another seeds" in capsys.readouterr().err


def reported(*roots):
    assert run_command(["report", *roots, "--out", "paper"]) == 0
    return list(csv.DictReader(Path("paper/scores.csv").read_text().splitlines()))


@pytest.mark.slow
def test_only_new_seeds_are_evidence_for_a_winner_whose_rate_keeps_its_schedule(monkeypatch, capsys):
    monkeypatch.setattr("runner_plugins.apps.report.command.save_figures", lambda *_: [])
    mine = write("runs/s/best.yaml", "# My own\nagent: dqn\n")
    settings = (*SMALL, "steps=64", "evaluator.max_steps=3", "updater.lr=linear:1e-3:0", LR, "study=s")
    search = "tune.trials=2 tune.seeds=1 tune.rungs=1 tune.confirm=2 launcher.rehearse=false"
    assert run_command(["tune", *settings, *search.split()]) == 0
    said = capsys.readouterr().err
    assert re.search(r"trial 0 .* 3 \(1 cut short\) +updater.lr=linear:0.001:0\n", said)
    assert "return  3 (2 cut short)" in said and "runner runs/s/best-2.yaml" in said
    assert mine.read_text() == "# My own\nagent: dqn\n"
    rates = {run.config["updater"]["lr"] for run in runs()}
    assert len(rates) == 2 and all(re.fullmatch(r"linear:[^:]+:0", it) for it in rates)

    def score(run, mean):
        write(run.dir / "run.json", json.dumps(run.record | {"eval": run.record["eval"] | {"mean": mean}}))

    for run in runs():
        score(run, {0: 900, 1000: 10, 1001: 20}[run.config["seed"]])
    assert [(it["seeds"], it["mean"]) for it in reported("runs/s")] == [("2", "15.0")]

    Path("runs/s/best-2.yaml").rename("copied.yaml")
    typed = (*settings[:-2], f"updater.lr={yaml.safe_load(Path('copied.yaml').read_text())['updater']['lr']}")
    for seed, mean in ((0, 900), (7, 30)):
        score(train("copied.yaml", f"seed={seed}", "root=elsewhere"), mean)
        score(train(*typed, f"seed={seed}"), mean)
    for root in ("elsewhere", "runs/default"):
        assert [(it["seeds"], it["mean"]) for it in reported(root)] == [("1", "30.0")]
    assert [(it["seeds"], it["mean"]) for it in reported("runs/s", "elsewhere")] == [("3", "20.0")]

    shutil.copytree("runs/s/conf", "conf")
    score(train(*settings[:-3], "preset=tuned", "seed=8", "study=ablation"), 30)
    score(train(*settings[:-3], "updater.lr=0.5", "seed=8", "study=ablation"), 1)
    groups = {it["group"]: it["seeds"] for it in reported("runs/s", "runs/ablation")}
    assert groups == {"ppo preset=tuned": "3", "ppo preset=none": "1"}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("words", "first", "sampled", "expected"),
    [
        (["agent=ppo", "env=cartpole", LR], 1e-3, 0.004, "linear:0.004:0"),
        (["updater.lr=linear:1e-3:5e-4:0.5", "updater.lr=0.001,0.004"], "0.001", "0.004", "linear:0.004:0.002:0.5"),
        (["updater.lr=linear:0:1e-3:0.1", LR], 1e-3, 0.004, "linear:0:0.004:0.1"),
        (["updater.lr=0.002", LR], 0.002, 0.004, 0.004),
    ],
    ids=["preset", "choices", "warm-up", "constant"],
)
def test_a_search_starts_from_the_given_rate_and_keeps_its_shape(words, first, sampled, expected):
    search = Search(runner.provisional.Space(words, section="tune"), TuneSettings(), "runner tune")
    (job,) = search.jobs("trial", {"updater.lr": sampled}, [0])
    assert (search.start(), job.settings["updater"]["lr"]) == ({"updater.lr": first}, expected)


def test_a_rung_scores_the_last_50_episodes_though_each_is_logged_under_its_behaviour_too():
    rows = ({"step": it, "stage": "train", "episode/return": it, "red/episode/return": it} for it in range(1, 151))
    write("run/metrics.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    job = SimpleNamespace(
        folder=SimpleNamespace(metrics=runner.RunFolder("run").metrics, config={}), settings={"steps": 200}
    )
    assert Objective().score([job], 0.5) == (51 + 100) / 2


@pytest.mark.slow
def test_a_failed_trial_is_retried_when_the_search_resumes_and_not_once_it_has_finished(capsys):
    Path("known.py").write_text(KNOWN.replace("self.quality > 0.9", "__import__('os').path.exists('outage')"))
    search = "env=gym env.id=known.py:Known steps=64 env.kwargs.quality=interval(0,1) study=s launcher.rehearse=false"
    words = ["tune", *SMALL, *search.split(), "tune.trials=1", "tune.seeds=1", "tune.rungs=2", "tune.confirm=1"]
    Path("outage").touch()
    assert run_command(words) == 1
    (run,) = runs()
    Path("outage").unlink()
    assert run_command(words) == 0 and "Retrying trial 0" in capsys.readouterr().err
    assert run.state == "finished" and winner()["score"] == pytest.approx(run.config["env"]["kwargs"]["quality"])
    assert run_command(words) == 0 and "Retrying" not in capsys.readouterr().err


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["updater.lr=0.1", "tune.ready=false"], "nothing to search"),
        ([LR, "tune.trails=3"], "Did you mean tune.trials?"),
        ([LR, "seed=0,1"], "tune.seeds=N"),
        (["updater.gamma=interval(0.9,1.1)"], "updater.gamma must be from 0 to 1"),
        ([LR, "episodes=10"], "Rungs divide a budget of steps"),
        (["updater.epochs=int(interval(1,9))", "tune.method=pbt"], "differ only in rates"),
        ([LR, "tune.method=pbt", "tune.trials=4", "tune.parallel=2"], "would split the population"),
        ([LR, "tune.method=asha", "launcher=local"], "runs on Ray Tune"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_anything_is_written(words, message, capsys):
    assert run_command(["tune", *words]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


#: Ray's scheduler, given the scores of eight stand-in trials. No Ray is started.
POPULATION = """
import random
from unittest.mock import MagicMock
from ray import tune
from runner.provisional import Axis
from runner_plugins.integrations.ray.search import Population

def decide(seed, noise):
    axis = Axis("lr", low=0.0, high=1.0)
    scheduler, controller = Population([axis], {"lr": tune.uniform(0, 1)}, seed), MagicMock(search_alg=None)
    scheduler.set_search_properties("score", "max")
    trials = [MagicMock(config={"values": {"lr": n / 10}}, status="PAUSED") for n in range(8)]
    controller.get_trials.return_value = controller.get_live_trials.return_value = trials
    for trial in trials:
        trial.is_finished.return_value = False
        trial.run_metadata.checkpoint_manager.checkpoint_config.num_to_keep = None
        scheduler.on_trial_add(controller, trial)
    for number in random.Random(noise).sample(range(8), 8):
        random.seed(noise)
        scheduler.on_trial_result(controller, trials[number], {"rung": 1, "score": number})
    return [trial.set_config.call_args.args for trial in trials[:2]]
"""
DECIDE = POPULATION + "assert decide(0, 0) == decide(0, 1) == decide(0, 2) == decide(0, 3) != decide(1, 0)"
#: The higher a member's rate, the higher its score.
QUARTERS = f"""{POPULATION}
copied, exploit = set(), Population._exploit

def noted(scheduler, controller, weak, strong):
    copied.add((weak.config["values"]["lr"], strong.config["values"]["lr"]))
    exploit(scheduler, controller, weak, strong)

Population._exploit = noted
for seed in range(10):
    decide(seed, 0)
assert copied == set(zip((0, 0, 0.1, 0.1), (0.6, 0.7, 0.6, 0.7))), copied
"""


@pytest.mark.slow
def test_a_population_decides_alike_whatever_the_order_of_results_and_the_draws_between_them(offline_ray):
    offline_ray("-c", DECIDE)


@pytest.mark.slow
def test_the_weakest_quarter_of_a_population_copy_the_strongest_quarter(offline_ray):
    offline_ray("-c", QUARTERS)


def takeovers():
    """Each run of a population that went on from another member's, with that run."""
    pairs = [(run, runner.RunFolder(run.record["parent"]["dir"])) for run in runs() if "parent" in run.record]
    return [(run, parent) for run, parent in pairs if run.dir.parent != parent.dir.parent]


@pytest.mark.slow
def test_a_weak_member_of_a_population_takes_over_a_strong_ones_state(offline_ray):
    settings = (*SMALL, "updater.horizon=256", "updater.epochs=5", "steps=4096", "study=s")
    settings += ("updater.lr=linear:1e-7:0", LR)
    search = "tune.method=pbt tune.trials=2 tune.rungs=2 tune.confirm=1 tune.seed=5 launcher.rehearse=false"
    output = offline_ray(*TUNE, *settings, *search.split(), "launcher.cpus=1", "tune.parallel=2")
    assert "member 0 took over the state of member 1 at 50%" in output
    ((weak, strong),) = takeovers()
    assert weak.record["parent"] == {"dir": str(strong.dir), "step": 2048, "exact": True}
    assert weak.record["identity"]["settings"]["continue_from"].startswith(strong.record["weights_sha256"])
    assert weak.config["updater"]["lr"] != strong.config["updater"]["lr"]
    assert len(winner()["schedule"]) == 2 and len(winner()["new_returns"]) == 1
    assert Path("runs/s/best.yaml").exists() and not Path("runs/s/conf/preset/tuned.yaml").exists()
    assert all(re.fullmatch(r"linear:[^:]+:0", run.config["updater"]["lr"]) for run in runs())
    assert [(it["seeds"], float(it["mean"])) for it in reported("runs/s")] == [("1", winner()["new_returns"][0])]


@pytest.mark.slow
def test_a_search_from_a_bad_learning_rate_solves_cartpole_on_new_seeds():
    settings = ("agent=ppo", "env=cartpole", "steps=40_000", "updater.lr=1e-7", "callbacks=[]")
    assert train(*settings, "root=bad").record["eval"]["mean"] < 200
    assert run_command(["tune", *settings, LR, "tune.trials=8", "tune.seeds=2", "study=s"]) == 0
    assert statistics.fmean(winner()["new_returns"]) >= 475


@pytest.mark.slow
def test_a_population_from_a_bad_learning_rate_learns_and_is_not_trained_twice(offline_ray):
    settings = ("agent=ppo", "env=cartpole", "steps=20_480", "updater.lr=1e-7", LR, "study=s", "callbacks=[]")
    search = (*TUNE, *settings, "tune.method=pbt", "tune.trials=4", "tune.confirm=2")
    offline_ray(*search)
    for weak, strong in takeovers():
        rung = strong.dir.name.split("-")[1]
        (own,) = (runner.RunFolder(path) for path in weak.dir.parent.glob(f"rung-{rung}-*"))
        assert recent(own) < recent(strong)
    assert takeovers() and winner()["score"] > 200
    before = {run.dir: run.record["updated"] for run in runs()}
    offline_ray(*search)
    assert {run.dir: run.record["updated"] for run in runs()} == before


def recent(run):
    return statistics.fmean(value for step, value in run.curve()[-50:])


@pytest.mark.slow
def test_asha_stops_weak_trials_early_and_finds_the_known_best(offline_ray):
    Path("known.py").write_text(KNOWN)
    settings = (*SMALL, "env=gym", "env.id=known.py:Known", "steps=128", "env.kwargs.quality=interval(0,1)", "study=s")
    offline_ray(*TUNE, *settings, "tune.method=asha", "tune.trials=10", "tune.seeds=2", "tune.confirm=1")
    states = {run.config["env"]["kwargs"]["quality"]: run.state for run in runs()}
    assert {quality for quality in states if quality > 0.9} == {it for it in states if states[it] == "failed"}
    assert "stopped" in states.values()
    assert winner()["new_returns"] == pytest.approx([max(quality for quality in states if quality <= 0.9)])


#: Runs a search, and sends it a signal once some of its runs have come to a rung and one is on its way to another.
BREAK_IN = """
import signal, sys, time
from support import start, wait_until
from sweeping import runs

search = start("tune", *sys.argv[2:])

def under_way():
    assert search.poll() is None, search.stderr.read()
    time.sleep(0.05)
    states = [run.state for run in runs()]
    return len(states) > 3 and "running" in states

wait_until(under_way, 600)
search.send_signal(getattr(signal, sys.argv[1]))
search.wait()
wait_until(lambda: not any(run.alive for run in runs()))
sys.exit(abs(search.returncode))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "number", "status"),
    [(("tune.method=asha", "tune.parallel=1", "tune.trials=5"), "SIGINT", 130), (("tune.method=pbt",), "SIGKILL", 9)],
    ids=["asha", "pbt"],
)
def test_a_search_on_ray_that_is_broken_off_ends_as_the_unbroken_one(offline_ray, method, number, status):
    settings = (*SMALL, "updater.horizon=128", "steps=3072", LR, "study=s", "launcher.rehearse=false")
    search = (*settings, "tune.trials=3", "tune.seeds=1", "tune.rungs=3", "tune.confirm=1", *method)

    def outcome():
        found = {run.dir: (run.state, run.record["steps"], run.record["weights_sha256"]) for run in runs()}
        return found, winner()

    offline_ray(*TUNE, *search)
    whole = outcome()
    Path("runs").rename("whole")
    offline_ray("-c", BREAK_IN, number, *search, status=status)
    begun = {run.dir: run.record["id"] for run in runs()}
    assert 3 < len(begun) < len(whole[0])
    offline_ray(*TUNE, *search)
    assert outcome() == whole
    assert {path: runner.RunFolder(path).record["id"] for path in begun} == begun
