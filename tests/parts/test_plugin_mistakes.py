"""What goes wrong in a first algorithm is named, with the line that mends it."""

import re
import warnings

import numpy as np
import pytest
import torch
from support import refusal, train, write

import runner
from runner import provisional
from runner.cli.main import run_command
from runner.core.streams import Streams
from runner.parts.settings_classes import check_settings_class
from runner.toolkit import kernels

PLUGIN = """
from dataclasses import dataclass
import runner, torch
from runner import Interval, Schedule, setting

class Mine(runner.ReplayUpdater):
    @dataclass
    class Settings(runner.ReplayUpdater.Settings):
        warmup: int = setting(4)

    needs = "action values"

    def learn(self, sample, lr):
        return {"loss": torch.tensor(1.5, requires_grad=True) * 2}

@runner.hookimpl
def runner_register(registry):
    registry.add("updater", "my_rule", Mine)
    registry.pair("mine", agent="action_values", updater="my_rule", exploration="epsilon_greedy")
"""
FIELD = "warmup: int = setting(4)"
MINE = ("plugins=[mine.py]", "agent=mine")


def plugin(edits):
    text = PLUGIN
    for old, new in edits.items():
        assert text.count(old) == 1
        text = text.replace(old, new)
    write("mine.py", text)


@pytest.mark.matrix(4)
@pytest.mark.parametrize("command", [(), ("check",)], ids=["train", "check"])
@pytest.mark.parametrize(
    ("edits", "fix"),
    [
        ({"ReplayUpdater.Settings": "Updater.Settings"}, "class Settings(runner.ReplayUpdater.Settings):"),
        ({FIELD: "lr: float = 1e-3"}, "lr: Schedule = setting(0.001)"),
        ({FIELD: "update_every: int = setting(4)"}, "update_every: Interval = setting(4)"),
        ({FIELD: "target_every: int = 500"}, "target_every: Interval | None = setting(500)"),
        ({FIELD: "lr = 1e-3"}, "lr: Schedule = setting(0.001)"),
        ({FIELD: "gamma = setting(0.9)", "    @dataclass\n": ""}, "@dataclass, write: gamma: float = setting(0.9)"),
        (
            {', exploration="epsilon_greedy"': ""},
            "agent=mine needs an exploration that works on its action values. "
            "These would work: exploration=epsilon_greedy, exploration=softmax "
            'To make one its default: registry.pair("mine", ..., exploration="NAME")',
        ),
    ],
    ids=["base", "schedule", "interval", "optional interval", "no type", "no type or dataclass", "no exploration"],
)
def test_a_wrong_declaration_is_refused_with_the_line_to_write(capsys, command, edits, fix):
    plugin(edits)
    assert " ".join(refusal(capsys, *command, *MINE).split()).endswith(fix)


def test_an_inherited_setting_may_get_a_narrower_type():
    plugin({FIELD: "target_every: Interval = setting(500)", "@dataclass": "@dataclass(slots=True)"})
    assert runner.compose(MINE).part("updater").settings.target_every == runner.Interval(500)


def test_every_built_in_part_has_sound_settings():
    for entry in runner.compose([]).registry.entries.values():
        check_settings_class(entry)


def test_a_tensor_with_gradients_is_a_metric_like_any_other():
    class Logs:
        @runner.hookimpl
        def on_train_begin(self, run):
            run.log({"own": torch.tensor(7.0, requires_grad=True)})

    plugin({})
    # Torch gives each warning once in a process.
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*requires_grad")
            run = train(*MINE, "steps=16", "env.copies=1", "evaluator.episodes=1", callbacks=[Logs()])
    finally:
        torch.set_warn_always(False)
    assert (run.curve("train/loss"), run.curve("own")) == ([(16, 3)], [(0, 7)])


def test_a_crash_is_shown_once(capsys):
    plugin({"torch.tensor(1.5, requires_grad=True)": "self.lacking"})
    assert run_command(["check", *MINE]) == 1
    report = capsys.readouterr().out
    assert report.count("Traceback") == 1 and "same seed: the same error as under learning" in report


@pytest.mark.slow
def test_the_agents_that_are_offered_for_other_actions_can_be_selected(capsys):
    plugin({})
    offered = re.findall(r"agent=(\w+)", refusal(capsys, *MINE[:1], "agent=td3", "env=cartpole").splitlines()[1])
    assert {"mine", "dqn", "ppo", "sac"} <= set(offered) and not {"my_rule", "tqc", "td3", "bc", "mappo"} & set(offered)


def test_code_that_lies_here_and_is_not_loaded_is_pointed_out(capsys):
    assert "pip install" not in refusal(capsys, "check", "agent=esarsa")
    assert run_command(["new-plugin", "esarsa"]) == 0
    assert "pip install -e ./esarsa" in refusal(capsys, "check", "agent=esarsa")
    plugin({})
    assert "plugins=[mine.py]" in refusal(capsys, "agent=mine")
    assert "env=mine.py:CLASS" in refusal(capsys, "env=mine")


def test_rows_cannot_be_taken_before_there_are_any():
    with provisional.OwnGlobals(0, with_torch=True):
        context = runner.Context(runner.compose(["agent=random", "env.copies=2"]), Streams(0))
        env = context.build(context.config.part("env"))

        def agent_for(name):
            return runner.Behaviour(context.child(name, spaces=env.spaces(name))).agent

        collector = runner.Collector(env, agent_for, np.random.default_rng(0))
    with pytest.raises(runner.RunError, match=r"default has no complete rows to take\.\n.*Call tick"):
        collector.take("default")
    collector.tick()
    with pytest.raises(runner.RunError, match="but these have: default"):
        collector.take("other")
    assert len(collector.take("default")) == 2


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (np.zeros(2, int), r"explore must give actions and a dict of extras"),
        ((torch.zeros(2), {}), "as a Tensor. They must be a NumPy array"),
        ((np.zeros((2, 1), int), {}), r"shape \[2, 1\]\. .* must be \[2\]"),
        ((np.zeros(1, int), {}), r"shape \[1\]\. .* must be \[2\]"),
        ((np.full(2, 0.5), {}), "float64. .* must be int64"),
    ],
)
def test_actions_of_the_wrong_form_are_named(monkeypatch, choice, message):
    monkeypatch.setattr(runner.compose(["agent=random"]).part("agent").cls, "explore", lambda *given: choice)
    with pytest.raises(runner.RunError, match=message):
        train("agent=random", "env.copies=2", "steps=8")


def test_an_install_without_the_compiled_kernels_says_so(monkeypatch, capsys):
    monkeypatch.setattr(kernels, "BUILD", "numpy")
    train("agent=random", "steps=8", "evaluator.episodes=1", "device=cpu")
    assert "Install a C compiler" in capsys.readouterr().err
