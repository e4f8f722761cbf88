from pathlib import Path

import pytest

import runner
from runner import provisional
from runner.config.compose import Composition


def grid(*words):
    return [" ".join(point) for point in provisional.Space(words).grid()]


@pytest.mark.matrix(3)
@pytest.mark.parametrize(
    ("word", "values"),
    [
        ("seed=0,1", ["0", "1"]),
        ("seed=range(1,6,2)", ["1", "3", "5"]),
        ("seed=sort(3,1,2,reverse=true)", ["3", "2", "1"]),
        ("steps=100_000,1e6", ["100000", "1000000.0"]),
        ("updater.gamma=range(0.1,0.35,0.1)", ["0.1", "0.2", "0.3"]),
        ("updater.lr=choice(linear:1e-3:0,3e-4)", [r"linear\:1e-3\:0", "0.0003"]),
        ("agent.hidden=[8],[8,8]", ["[8]", "[8,8]"]),
        ("env=glob(mountaincar*,exclude=*continuous)", ["mountaincar"]),
        ("study=a b,c", ["a b", "c"]),
    ],
)
def test_hydras_grammar_gives_these_values(word, values):
    assert grid(word) == [f"{word.partition('=')[0]}={value}" for value in values]


def test_a_swept_value_reaches_the_config_as_it_would_alone():
    space = provisional.Space(["updater.lr=linear:1e-3:0,3e-4", "env.kwargs.name='a,b','1'"])
    found = [(it.part("updater").plain()["lr"], it.part("env").values["kwargs"]) for it in space.configs(space.grid())]
    assert [kwargs["name"] for _, kwargs in found] == ["a,b", "1", "a,b", "1"]
    assert [runner.Schedule.parse(lr)(0.5) for lr, _ in found] == [5e-4, 5e-4, 3e-4, 3e-4]


def test_a_part_that_is_added_to_every_job_leaves_a_sweep_over_added_parts():
    assert grid("+callbacks=export,mlflow", "+callbacks=progress") == ["+callbacks=export", "+callbacks=mlflow"]
    assert grid("seed=0,1", "+seed=3") == [""]


def test_a_comma_in_a_path_a_list_or_quotes_is_no_sweep():
    Path("a,b").mkdir()
    Path("a,b/env.py").touch()
    assert grid("root=x,y", "agent.hidden=[8,8]", "study='p,q'", "env.id=a,b/env.py:Env") == [""]


def test_a_file_sweeps_in_place_or_as_hydra_does_and_the_command_line_beats_both():
    Path("sweep.yaml").write_text(
        "agent: ppo,dqn\nenv: {name: gym, id: X, kwargs: {map: 'a,b'}}\nupdater:\n  gamma: 0.9,0.99\n"
        "hydra:\n  sweeper:\n    params:\n      seed: range(2)\n      updater.lr: 0.1,0.2\n      steps: 7\n"
    )
    assert len(grid("sweep.yaml")) == 16
    space = provisional.Space(["sweep.yaml", "agent=dqn", "updater.gamma=0.5", "updater.lr=0.3", "seed=4,5"])
    configs = list(space.configs(space.grid()))
    assert [(it.part("agent").name, it.seed, it.steps) for it in configs] == [("dqn", 4, 7), ("dqn", 5, 7)]
    assert grid(*configs[1].arguments[1:]) == [""]


def test_seeds_share_one_composition_unless_a_value_refers_to_the_seed(monkeypatch):
    composed, config = [], Composition.config
    monkeypatch.setattr(Composition, "config", lambda self, **given: composed.append(1) or config(self, **given))
    space = provisional.Space(["seed=range(50)"])
    assert ([it.seed for it in space.configs(space.grid())], len(composed)) == (list(range(50)), 1)
    space = provisional.Space(["seed=3,4", "run_dir=out/${seed}"])
    assert [it.run_dir for it in space.configs(space.grid())] == ["out/3", "out/4"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["seed=range(1000000000000)"], "1,000,000,000,000 values, and the limit is 10,000"),
        (["seed=range(1000)", "steps=range(1,1001)"], "1,000,000 jobs, and the limit is 10,000"),
        (["seed=range(0)"], "gives no values"),
        (["updater.lr=interval(0,1)"], "runner tune"),
        (["updater.lr=tag(log,interval(0,1))"], "both above 0"),
        (["launcher.jobs=1,2"], "one launcher"),
    ],
)
def test_a_sweep_that_cannot_be_listed_is_refused(words, message):
    with pytest.raises(runner.InputError, match=message):
        grid(*words)
