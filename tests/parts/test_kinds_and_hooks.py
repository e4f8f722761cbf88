"""A plugin adds kinds of part and hooks of its own."""

import os
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import manual
import numpy as np
import pytest
from support import TINY, fingerprint, in_pieces, refusal, train, write

import runner
from runner.cli.main import run_command
from runner.identity.hashing import identify
from runner.parts import registry
from runner.toolkit import Rollout

EXAMPLE = Path(__file__).parents[2] / "examples/runner-shaping"
SHAPED = (*TINY, "+reward=shaping", "potential=feature")
BONUSES = """
import numpy as np
import runner

class Bonus(runner.Part):
    pass

class Fading(Bonus):
    calls = 0

    def __call__(self):
        self.calls += 1
        return np.float32(1 / self.calls)

class Bonuses(runner.RewardSignal):
    uses = ("bonuses",)

    def __init__(self, settings, agent, context):
        super().__init__(settings, agent, context)
        self.bonuses = [context.build(it) for it in context.config.parts("bonuses")]

    def __call__(self, batch):
        self.context.emit("on_bonus", rows=len(batch))
        return np.random.random(len(batch)) * sum(bonus() for bonus in self.bonuses)

class Hooks:
    @runner.hookspec
    def on_bonus(self, run, rows): ...

@runner.hookimpl
def runner_register(registry):
    registry.add("bonus", "fading", Fading)
    registry.add_kind("bonus", Bonus, list_key="bonuses")
    registry.add("reward", "bonuses", Bonuses)
    registry.add_hooks(Hooks)
"""
BONUSED = (*TINY, "plugins=[bonuses.py]", "+reward=bonuses", "+bonuses=fading")


@pytest.fixture
def installed(monkeypatch):
    """The example package, until the folder `site` is removed."""
    manual.install(EXAMPLE, Path("site"))
    monkeypatch.setattr(sys, "path", [str(Path("site").absolute()), str(EXAMPLE), *sys.path])
    monkeypatch.setattr(registry, "_entry_points", registry._entry_points.__wrapped__)


def bonuses(old="", new=""):
    assert old in BONUSES
    write("bonuses.py", BONUSES.replace(old, new))


def identity(*words):
    return identify(runner.compose(words)).hash


def test_the_example_trains_with_its_kind_its_preset_and_its_hook(installed):
    words = ("env=mountaincar", "preset=shaped_mountaincar", *TINY[1:], "+callbacks=shaping_log")
    run = train(*words)
    assert run.config["potential"] == {"name": "energy", "scale": 100}
    assert [step for step, _ in run.curve("shaping/mean_bonus")] == [32, 64, 96, 128]
    assert fingerprint(train(*words, "potential.scale=0"))[0] != fingerprint(run)[0]
    assert run_command(["eval", str(run.dir), "evaluator.episodes=1"]) == 0


def test_the_examples_bonuses_add_up_to_minus_the_first_potential(installed):
    parts = {"agent": "stochastic", "updater": {"name": "ppo", "gamma": 1}, "potential": {"name": "feature"}}
    context = runner.make_context(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2), **parts)
    agent = context.make("agent", "stochastic")
    steps = context.random_steps(agent)
    total = context.make("reward", "shaping", agent)(Rollout(steps)).sum()
    assert total == pytest.approx(abs(steps.observation[0, 0, 0]), abs=1e-5)


def test_a_new_key_is_the_same_in_a_file_and_on_the_command_line_and_identifies_the_run(installed):
    write("shaped.yaml", "reward: [env, shaping]\npotential: {name: feature, index: 2}")
    assert identity("shaped.yaml", *TINY) == identity(*SHAPED, "potential.index=2")
    assert len({identity(*SHAPED, it) for it in ("potential.index=0", "potential.index=2", "potential=energy")}) == 3


def test_a_new_kind_is_listed(installed, capsys):
    for words, text in (
        (["--help"], "potential: energy, feature"),
        (["list"], "potential=energy"),
        (["list", "potential", "feature"], "potential.index"),
    ):
        assert run_command(words) == 0
        assert text in capsys.readouterr().out


def test_a_run_needs_the_package_only_if_it_uses_it(installed):
    plain, shaped, with_package = train(*TINY, "stop_after=32"), train(*SHAPED), identity(*TINY)
    first = plain.record["id"]
    shutil.rmtree("site")
    assert (identity(*TINY), train(*TINY).record["id"]) == (with_package, first)
    assert runner.load_policy(shaped.dir).act([0, 0, 0, 0]) in (0, 1)


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (["potential=energy"], "potential has no effect, because no selected part uses it. These do: reward=[shaping]"),
        (["+reward=shaping"], "potential selects nothing. Give one of: potential=energy, potential=feature"),
        (["+reward=shaping", "potential=enrgy"], "Did you mean potential=energy?"),
        (["+reward=shaping", "potential=feature", "potential.indx=1"], "Did you mean potential.index?"),
        (["potential.scale=2"], "potential"),
    ],
)
def test_a_wrong_use_of_a_new_key_is_refused(installed, capsys, words, fix):
    assert fix in " ".join(refusal(capsys, *TINY, "callbacks=[]", *words).split())


def test_parts_of_a_new_kind_resume_exactly_whatever_a_callback_draws():
    class Draws:
        rows = 0

        @runner.hookimpl
        def on_bonus(self, rows):
            self.rows += rows
            np.random.random()

    bonuses()
    whole = train(*BONUSED, callbacks=[callback := Draws()])
    assert callback.rows == 128
    assert fingerprint(in_pieces(*BONUSED, "run_dir=pieces", stop_after=64)) == fingerprint(whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer", "in_worker"), [("trainer=episodes", False), ("trainer=pool trainer.workers=1", True)]
)
def test_an_event_from_a_worker_process_reaches_no_callback_and_does_no_harm(trainer, in_worker):
    write(
        "loud.py",
        """
        import os, pathlib, runner
        from runner_plugins.algorithms.explorations.choices import EpsilonGreedy

        class Loud(EpsilonGreedy):
            def __init__(self, settings, context):
                super().__init__(settings, context)
                self.emit = context.emit

            def __call__(self, *arguments):
                self.emit("on_act", pid=os.getpid())
                pathlib.Path(f"sent-{os.getpid()}").touch()
                return super().__call__(*arguments)

        class Hooks:
            @runner.hookspec
            def on_act(self, run, pid): ...

        @runner.hookimpl
        def runner_register(registry):
            registry.add("exploration", "loud", Loud)
            registry.add_hooks(Hooks)
        """,
    )
    heard = set()

    class Listener:
        @runner.hookimpl
        def on_act(self, pid):
            heard.add(pid)

    words = ("plugins=[loud.py]", "agent=dqn", "preset=none", "updater.warmup=0", "exploration=loud", "steps=40")
    assert train(*words, "evaluator.episodes=1", *trainer.split(), callbacks=[Listener()]).state == "finished"
    workers = {int(it.name.removeprefix("sent-")) for it in Path().glob("sent-*")} - {os.getpid()}
    assert len(workers) == in_worker and not heard & workers
    assert in_worker or heard == {os.getpid()}


@pytest.mark.parametrize(("decides", "runs"), [(True, 2), (False, 1)])
def test_only_a_kind_that_decides_the_weights_identifies_a_run(decides, runs):
    bonuses('list_key="bonuses"', f'list_key="bonuses", decides_weights={decides}')
    assert len({identity(*BONUSED), identity(*BONUSED[:-1])}) == runs


@pytest.mark.parametrize(
    ("old", "new", "fix"),
    [
        ("Fading(Bonus)", "Fading", "must subclass bonuses.Bonus"),
        ('list_key="bonuses"', 'list_key="aux"', "bonuses.py registers aux, which Runner has taken"),
        ('list_key="bonuses"', 'list_key="seed"', "bonuses.py registers seed, which Runner has taken"),
        ('list_key="bonuses"', 'list_key="a.b"', "lower-case letters"),
        ('uses = ("bonuses",)', "", 'declares: uses = ("bonuses",)'),
        ('uses = ("bonuses",)', 'uses = ("bonusses",)', "Did you mean bonuses?"),
        ("    @runner.hookspec\n", "", "Put @runner.hookspec above each"),
        ("@runner.hookspec", "@runner.hookspec(firstresult=True)", "parts get no results"),
        ("def on_bonus", "def on_pause", "on_pause, which exists already"),
        ('emit("on_bonus"', 'emit("on_bonsu"', "Did you mean on_bonus?"),
        ("rows=len", "size=len", "declared with the arguments ['rows'], not ['size']"),
    ],
)
def test_a_mistake_in_a_new_kind_or_hook_is_named(old, new, fix):
    bonuses(old, new)
    with pytest.raises((runner.InputError, runner.RunError)) as error:
        train(*BONUSED)
    assert fix in str(error.value)


@pytest.mark.parametrize(
    ("members", "fix"),
    [
        ({"on_bonsu": runner.hookimpl(lambda self: None)}, "Did you mean on_bonus?"),
        ({"on_bonus": lambda self: None}, "Put @runner.hookimpl above it"),
        ({"on_bonus": runner.hookimpl(lambda self, size: None)}, "an argument that it is never given"),
    ],
)
def test_a_callbacks_mistake_with_a_plugins_hook_is_named(members, fix):
    bonuses()
    with pytest.raises(runner.InputError, match=fix):
        train(*BONUSED, callbacks=[type("Mine", (), members)()])
