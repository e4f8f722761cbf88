"""What a search samples, how it scores, and what it leaves."""

import csv
import itertools
import json
import math
from pathlib import Path

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write
from sweeping import SMALL

import runner
from runner.cli.main import run_command
from runner.provisional import Axis, Space
from runner_plugins.integrations.optuna import named
from runner_plugins.integrations.optuna.importance import importance
from runner_plugins.integrations.optuna.space import Distributions, Unrepeating
from runner_plugins.tuning.conditions import Conditions
from runner_plugins.tuning.objective import Objective
from runner_plugins.tuning.ready import with_ready_axes
from runner_plugins.tuning.search import Search, TuneSettings

#: Whatever the agent does, the reward is `price` and so is the cost. The highest return has the highest cost.
PRICED = """
import gymnasium as gym, numpy as np

class Priced(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, price=1):
        self.price = price

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.price, True, False, {"cost": 10 * self.price}
"""
TASK = ("env=priced.py:Priced", "env.log={cost:sum}")
QUICK = ("steps=64", "study=s", "tune.seeds=1", "tune.confirm=1", "tune.parallel=1", "launcher.rehearse=false")


def tune(*words):
    write("priced.py", PRICED)
    return run_command(["tune", *SMALL, *TASK, *QUICK, *words])


def trials():
    return optuna.load_study(study_name="search", storage="sqlite:///runs/s/optuna.db").trials


def search(*words, **settings):
    return Search(Space(words, section="tune"), TuneSettings(**settings), "runner tune")


def test_a_search_for_the_lowest_cost_tries_each_choice_once_and_leaves_a_preset_a_table_and_plots(capsys):
    words = ("env.kwargs.price=2,0.5,3,1", "tune.metric=cost", "tune.direction=minimize", "tune.rungs=1")
    assert tune(*words) == 0
    said = capsys.readouterr().err
    assert "Every combination has been tried" in said and "cost    5 on the new seed 1000" in said
    assert {it.params["env.kwargs.price"]: it.value for it in trials()} == {2: 20, 0.5: 5, 3: 30, 1: 10}
    assert len(trials()) == 4 and json.loads(Path("runs/s/search.json").read_text())["format"] == 2
    table = list(csv.DictReader(Path("runs/s/trials.csv").read_text().splitlines()))
    assert [(float(it["env.kwargs.price"]), float(it["final/cost"])) for it in table] == [
        (0.5, 5), (1, 10), (2, 20), (3, 30),
    ]  # fmt: skip
    assert all(Path(f"runs/s/{it}.png").read_bytes().startswith(b"\x89PNG") for it in ("history", "importance"))

    from_preset = runner.compose(["--config-dir=runs/s/conf", "preset=tuned", *TASK, "evaluator.episodes=1"])
    best = runner.compose(["runs/s/best.yaml"])
    assert from_preset.selection_seeds == [0] and from_preset.steps == 64
    assert all(from_preset.part(it).plain() == best.part(it).plain() for it in ("agent", "updater", "env"))
    assert tune(*words[:1], "tune.rungs=1") == 2 and "with another metric, direction" in capsys.readouterr().err


def drawn(axes, sampler="tpe", when=None, count=100, exists=lambda key, word: True):
    """Trials as a search draws them, with made-up scores."""
    space, study = Distributions(Conditions(axes, when or {}, exists), []), optuna.create_study()
    found = []
    for seed in range(count):
        if not space.leads_to_new({}, tried := [it.params for it in study.trials]):
            break
        study.sampler = Unrepeating(named.make_sampler(sampler, seed), space, tried, seed)
        found.append(space.draw(trial := study.ask()))
        study.tell(trial, len(str(found[-1])))
    return found, study


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.sampled_from(["random", "grid"]))
def test_a_finite_space_is_drawn_once_through(sizes, sampler):
    axes = [Axis(f"k{n}", tuple("abc"[:size])) for n, size in enumerate(sizes)]
    found = [tuple(it.values()) for it in drawn(axes, sampler)[0]]
    assert sorted(found) == sorted(itertools.product(*(it.choices for it in axes)))


@pytest.mark.matrix
@pytest.mark.parametrize("sampler", ["tpe", "CmaEsSampler", "gp", "qmc", "nsga-ii", "optuna.samplers.RandomSampler"])
def test_no_sampler_repeats_a_trial_and_each_gets_numbers(sampler):
    axes = [Axis("size", ("30", "10", "20")), Axis("rate", ("0.5", "1e-3")), Axis("depth", low=1, high=2)]
    found, study = drawn(axes, sampler)
    assert len(found) == len({tuple(it.values()) for it in found}) == 12
    assert {tuple(it.params.values()) for it in study.trials} == {*itertools.product((10, 20, 30), (0.5, 1e-3), (1, 2))}
    assert {it["rate"] for it in found} == {"0.5", "1e-3"}


def test_the_manuals_pruners_are_optunas_of_those_names():
    names = ["median", "percentile", "hyperband", "successive_halving", "patient", "none"]
    made = [named.make_pruner(it, 4) for it in [*names, {"name": "threshold", "lower": 0}]]
    classes = ["Median", "Percentile", "Hyperband", "SuccessiveHalving", "Patient", "Nop", "Threshold"]
    assert [type(it) for it in made] == [getattr(optuna.pruners, f"{it}Pruner") for it in classes]


def test_a_key_is_drawn_only_under_the_choices_that_it_waits_for():
    axes = [Axis("alpha", ("1", "2")), Axis("kind", ("a", "b", "c"))]
    found = drawn(axes, when={"alpha": "kind=a,c"})[0]
    assert sorted("".join(it.values()) for it in found) == ["a1", "a2", "b", "c1", "c2"]


def test_a_setting_that_only_one_agent_has_is_searched_only_with_that_agent():
    found = search("agent=ppo,dqn", "updater.clip=interval(0.1,0.3)", "updater.tau=0.5,1", "updater.gamma=0.9,0.99")
    assert found.conditions.needs == {
        "agent": {}, "updater.clip": {"agent": ["ppo"]}, "updater.tau": {"agent": ["dqn"]}, "updater.gamma": {},
    }  # fmt: skip
    values = {"agent": "dqn", "updater.clip": 0.2, "updater.tau": "0.5", "updater.gamma": "0.9"}
    assert found.settings_at(values).keys() == {"agent", "updater.tau", "updater.gamma"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ("agent=ppo", "env=cartpole"),
        *((f"agent={it}", "env=acrobot") for it in ("a2c", "trpo", "reinforce", "dqn", "qrdqn", "sac", "unreal")),
        *((f"agent={it}", "env=pendulum") for it in ("sac", "tqc", "td3", "ddpg", "crossq", "droq")),
    ],
    ids=" ".join,
)
def test_a_ready_space_begins_at_the_runs_own_values_and_leaves_what_the_user_fixed(words):
    space = with_ready_axes(Space([*words, "updater.gamma=0.9"], section="tune"), rates_only=False)
    found, keys = Search(space, TuneSettings(), "runner tune"), {it.key for it in space.axes}
    assert "updater.lr" in keys and "updater.gamma" not in keys and len(keys) > 2
    assert found.start().keys() == keys
    (first,) = found.jobs("trial", found.start(), [0])
    assert first.settings["updater"] == runner.compose([*words, "updater.gamma=0.9"]).plain()["updater"]


@pytest.mark.slow
@pytest.mark.parametrize("words", [("agent=ppo", "env=cartpole"), ("agent=sac", "env=pendulum")], ids=" ".join)
def test_every_corner_of_a_ready_space_is_a_valid_run(words):
    space = with_ready_axes(Space(words, section="tune"), rates_only=False)
    assert len(Search(space, TuneSettings(), "runner tune").corners()) > len(space.axes)


def test_any_part_adds_to_the_ready_space_or_takes_from_it(monkeypatch):
    config = runner.compose(["agent=ppo", "env=cartpole", "reward=[env,rnd]"])
    monkeypatch.setattr(config.part("updater").cls, "search_space", {"clip": None})
    monkeypatch.setattr(config.parts("reward")[1].cls, "search_space", {"weight": "interval(0,2)"})
    space = Space(["agent=ppo", "env=cartpole", "reward=[env,rnd]"], section="tune")
    axes = {it.key: it for it in with_ready_axes(space, rates_only=False).axes}
    assert axes["reward.rnd.weight"].high == 2 and "updater.clip" not in axes and "updater.lr" in axes


def test_no_trial_is_judged_by_its_untrained_policy():
    job = runner.Job.of(runner.compose([*SMALL, "steps=64", "evaluator.every=48"]), "")
    assert runner.train(*SMALL, "steps=64", "evaluator.every=48").curve("eval/return")[0][0] == 0
    early, late = (Objective("eval/return").recent([job], share) for share in (0.25, 1))
    assert math.isnan(early) and not math.isnan(late)


def test_importance_finds_the_key_that_decides():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study.optimize(lambda it: it.suggest_float("idle", 0, 1) * 0 + it.suggest_float("decides", 0, 1), 30)
    assert importance(study.trials, -1)["decides"] > 0.75


@pytest.mark.matrix(0)
@pytest.mark.parametrize(("pruner", "prunes"), [("hyperband", True), ("successive_halving", True), ("none", False)])
def test_a_pruner_is_chosen_by_name(pruner, prunes):
    assert tune("env.kwargs.price=interval(0,1)", "tune.trials=10", "tune.sampler=random", f"tune.pruner={pruner}") == 0
    assert any(it.state.name == "PRUNED" for it in trials()) == prunes
    assert max(trials(), key=lambda it: it.params["env.kwargs.price"]).state.name == "COMPLETE"


@pytest.mark.slow
def test_between_equal_scores_the_better_training_wins():
    assert tune("env.kwargs.price=1,3,2", "evaluator.env.kwargs.price=7", "tune.rungs=1") == 0
    assert [it.value for it in trials()] == [7] * 3
    assert runner.compose(["runs/s/best.yaml"]).plain()["env"]["kwargs"] == {"price": 3}


@pytest.mark.slow
def test_no_trial_begins_after_the_time_limit_and_the_same_command_goes_on():
    for count in (1, 2):
        assert tune("env.kwargs.price=interval(0,1)", "tune.timeout=0.001s", "tune.rungs=2") == 0
        assert [it.state.name for it in trials()] == ["COMPLETE"] * count
    assert json.loads(Path("runs/s/search.json").read_text())["winner"]["score"] == max(it.value for it in trials())


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune.sampler=tep"], "Did you mean tune.sampler=tpe?"),
        (["tune.pruner=median", "tune.pruner.n_warmup_step=1"], "Did you mean tune.pruner.n_warmup_steps?"),
        (["tune.pruner=threshold"], "does not fit Optuna's ThresholdPruner"),
        (["tune.sampler=grid"], "env.kwargs.price is an interval"),
        (["tune.timeout=600"], "needs a unit of time"),
        (["tune.method=asha", "tune.sampler=gp"], "is for tune.method=optuna"),
        (["tune.when.updater.lr=updater.epochs=2"], "updater.lr, which is not searched"),
        (["updater.epochs=1,2", "tune.when.env.kwargs.price=updater.epochs=3"], "choices of updater.epochs are 1, 2"),
        (["agent=ppo,a2c", "tune.ready=true"], "A ready space is one algorithm's"),
        (["tune.metric=cots", "tune.rungs=1"], "Did you mean tune.metric=final/cost?"),
    ],
)
def test_what_cannot_work_is_refused_by_name(words, message, capsys):
    assert tune("env.kwargs.price=interval(0,1)", *words) == 2
    assert message in capsys.readouterr().err
