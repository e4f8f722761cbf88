import re
from dataclasses import dataclass

import pytest
from support import TINY, refusal, toy, train, write

import runner
from runner.cli.main import run_command
from runner.core.settings import build_settings

TYPED = {
    "agent=pop": "Did you mean agent=ppo?",
    "env=cartpol": "Did you mean env=cartpole?",
    "+callbacks=progres": "Did you mean callbacks=progress?",
    "preset=ppo_cartpol": "Did you mean ppo_cartpole?",
    "updater.lrr=1": "Did you mean updater.lr?",
    "updatr.lr=1": "Did you mean updater?",
    "gamma=0.9": "Did you mean updater.gamma?",
    "--seed 3": "seed=3",
    "agent ppo": "agent=ppo",
    "env=cartpole seed": "neither KEY=VALUE nor",
    "evl": "Did you mean runner eval?",
    "updater.gamma=1.5": "from 0 to 1",
    "updater.gamma=nan": "a finite number",
    "updater.gamma.x=1": "a finite number",
    "env.copies=0": "from 1 to",
    "steps=1.5": "a whole number",
    "steps=-1": "at least 1",
    "seed=1,2": "add -m",
    "-m seed=0-4": "-m 'seed=range(5)'",
    "seed=1..3": "-m 'seed=range(1,4)'",
    "ferry.py": "env=ferry.py:CLASS",
    "check ferry.py": "env=ferry.py:CLASS",
    "check ferry.py:Ferry": "env=ferry.py:Ferry",
    "export ppo policy.onnx": "--onnx policy.onnx",
    "agent=bc updater.gamma=0.5 trainer.demos=games": "updater.gamma has no effect",
    "seed=": "a whole number",
    "agent=": "Choose from",
    "agent=[ppo,ppo]": "Choose from",
    "agent.hidden=64": "a list",
    "agent.activation=tan": "one of",
    "updater.lr=wavy:1:0": "linear:1e-3:0",
    "updater.lr=linear:1:-1": "at least 0",
    "updater.lr=${nothing}": "nothing",
    "stop_at_return=???": "stop_at_return",
    "stop_after=soon": "20episodes",
    "stop_at_return=1 evaluator.every=5s": "cannot be clock time",
    "callbacks.progress.every=1": "+callbacks=progress",
    "callbacks.checkpoint=3": "callbacks.checkpoint",
    "study=../x": "without a slash",
    "device=gpu": "cuda:N",
    "device=cuda:99": "device=cpu",
    "plugins=mine.py": "plugins=[mine.py]",
    "plugins=[mine.py]": "There is no file mine.py",
    "missing.yaml": "There is no file missing.yaml",
    "env=gym": "needs env.id",
    "env=gym env.id=CartPol-v1": "CartPole",
    "env=gym env.id=nowhere:Thing-v0": "There is no module nowhere",
    "env.kwargs.colour=red": "env.kwargs does not fit",
    "env.wrappers=[TimeLimt]": "Did you mean TimeLimit?",
    "env.wrappers=[TimeLimit]": "max_episode_steps",
    "env.workers=1 env.kwargs.colour=red": "env.kwargs does not fit",
    "init_from=nothing": "There is no run at nothing",
    "init_from=a continue_from=b": "both given",
    "root=/dev/null/x": "cannot be written",
    f"run_dir={'x' * 300}": "too long",
    "updater.horizon=1e12": "memory",
    "~agent": "agent cannot be removed",
    "root=~no_such_user": "begins with ~/",
    "plugins=['~no_such_user/a.py']": "There is no file",
    "env.id=.mine:MyEnv": "file.py:Name",
}

WRITTEN = {
    "seed: 1\nsteps: 5\nseed: 2": "file.yaml:3: seed is given twice",
    "updater:\n\tlr: 1": "file.yaml:2: YAML takes no tabs",
    "seed: 1\nupdater:\n  gamma: 1.5": "file.yaml:3: updater.gamma must be from 0 to 1",
    "seed: 1\nupdater: {lrr: 1}": "file.yaml:2: updater.lrr is not a setting of ppo. Did you mean updater.lr?",
    "seed: 1\nenv: cartpol": "file.yaml:2: There is no env named cartpol",
    "updater: {lr: 1}\nupdater.lr: 2": "file.yaml:2: updater.lr is given twice",
    "agent:ppo": "a space after the colon",
    "- 1": "must hold keys and values",
    "defaults: [nothing]": "nothing",
    "defaults: [{a: b, c: d}]": "defaults",
    "defaults: [file]": "includes itself",
    "a: &a [*a]": "limits",
    "hydra:": "file.yaml:1: hydra must be a mapping",
    "agent: {part: [1]}": "must be a mapping whose `name` is one of",
    "defaults: [{'': x}]": "defaults must be a list",
    'root: "a\\0"': "root must be a path",
    "a0: &a0 [1,1,1,1,1,1,1,1,1]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)): "more than 200,000 values",
}


@pytest.mark.parametrize(("words", "fix"), TYPED.items(), ids=[words[:40] for words in TYPED])
def test_a_mistake_on_the_command_line_is_refused_with_its_fix(capsys, words, fix):
    assert fix in refusal(capsys, *words.split(), "callbacks=[]")


@pytest.mark.parametrize(("text", "fix"), WRITTEN.items(), ids=list(WRITTEN.values()))
def test_a_mistake_in_a_file_is_refused_with_its_place(capsys, text, fix):
    assert fix in refusal(capsys, write("file.yaml", text), "callbacks=[]")


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ('registry.add("updater", "ppo", runner.Updater)', "Both rl-runner and mine.py register the updater ppo"),
        ('registry.add("updatr", "mine", runner.Updater)', "Did you mean updater?"),
        ('registry.add("updater", "../x", runner.Updater)', "lower-case letters"),
        ("pass\n@runner.hookimpl\ndef runner_registr(): ...", "mine.py has a hook runner_registr"),
        ('registry.add("updater", "mine", dict)', "runner.Updater"),
    ],
)
def test_a_mistake_in_a_plugin_names_the_plugin(capsys, body, fix):
    write("mine.py", f"import runner\n@runner.hookimpl\ndef runner_register(registry):\n    {body}")
    assert fix in refusal(capsys, "plugins=[mine.py]", "updater=mine", "callbacks=[]")


@pytest.mark.slow
def test_a_pairing_that_cannot_work_is_refused_with_those_that_would(capsys):
    write(
        "mine.py",
        """
        import runner

        class Picky(runner.Updater):
            needs = "poems"

        class Buttons(runner.Agent):
            actions = ("discrete",)

        @runner.hookimpl
        def runner_register(registry):
            registry.add("updater", "picky", Picky)
            registry.add("updater", "easy", runner.Updater)
            registry.add("agent", "buttons", Buttons)
        """,
    )
    assert "updater=ppo" in refusal(capsys, "plugins=[mine.py]", "updater=picky", "callbacks=[]")
    words = ("plugins=[mine.py]", "agent=buttons", "updater=easy", "env=pendulum", "callbacks=[]")
    assert "agent=ppo" in refusal(capsys, *words)


def test_a_package_that_fails_to_import_breaks_only_the_runs_that_select_it(capsys, monkeypatch):
    write("site/broken-1.dist-info/METADATA", "Name: broken\nVersion: 1")
    write("site/broken-1.dist-info/entry_points.txt", "[runner]\nbroken = broken_plugin")
    write("site/broken_plugin.py", "import a_library_that_is_missing")
    monkeypatch.syspath_prepend("site")
    monkeypatch.setattr(runner.parts.registry, "_entry_points", runner.parts.registry._entry_points.__wrapped__)
    assert train(*TINY).record["status"] == "finished"
    assert "broken failed to load: ModuleNotFoundError" in refusal(capsys, "agent=its_agent")


def test_a_missing_extra_gives_its_install_command():
    with pytest.raises(runner.InputError, match=r"pip install '\.\[atari\]'"):
        runner.require("a_library_that_is_missing", "atari")


@pytest.mark.matrix
@pytest.mark.parametrize(("error", "workers"), [("ValueError", 0), ("BrokenPipeError", 0), ("ValueError", 1)])
def test_a_crash_in_the_users_code_shows_its_traceback_from_that_code_on(capsys, error, workers):
    write("mine.py", f"def make():\n    return connect()\ndef connect():\n    raise {error}('no simulator')")
    assert run_command(["env=gym", "env.id=mine.py:make", f"env.workers={workers}", "callbacks=[]"]) == 1
    said = capsys.readouterr().err
    assert re.findall(r'(\w+\.py)", line \d+, in (\S+)', said) == [("mine.py", "make"), ("mine.py", "connect")]
    assert f"{error}: no simulator" in said


def test_a_crash_outside_the_users_code_shows_its_whole_traceback(capsys, monkeypatch):
    monkeypatch.setattr("runner.runs.launch.find_run", None)
    assert run_command(["callbacks=[]"]) == 1
    assert {"main.py", "launch.py"} <= set(re.findall(r'(\w+\.py)", line', capsys.readouterr().err))


def test_an_odd_name_never_leaves_the_root(tmp_path):
    run = train(*TINY, *toy("Clock"), "study=<b>x=1+1")
    assert run.dir.parent.parent == tmp_path / "runs" / "<b>x=1+1"
    assert run.dir.parent.name.startswith("ppo-Clock-")


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (("train", "agent=ppo"), "runner agent=ppo env=cartpole"),
        (("env=my_env.py",), "env=my_env.py:MyEnv"),
        (("steps=100,000",), "100_000"),
    ],
)
def test_a_first_guess_at_the_command_gets_the_right_form(capsys, words, fix):
    assert fix in refusal(capsys, *words)


@pytest.mark.parametrize(
    ("kind", "word", "base"),
    [
        ("reward", "reward=[mine]", "RewardSignal"),
        ("coach", "coach=[mine]", "Coach"),
        ("launcher", "launcher=mine", "Launcher"),
    ],
)
def test_a_part_without_the_base_class_of_its_kind_is_refused(kind, word, base):
    write(
        "mine.py",
        f"import runner\n@runner.hookimpl\ndef runner_register(registry): registry.add({kind!r}, 'mine', dict)",
    )
    with pytest.raises(runner.InputError, match=f"must subclass runner.{base}"):
        runner.compose(["plugins=[mine.py]", word])


def test_an_inherited_setting_keeps_what_is_not_said_anew():
    @dataclass
    class Settings(runner.Updater.Settings):
        gamma: float = runner.setting(0.9, low=0.5)

    for gamma in (0.4, 1.1):
        with pytest.raises(runner.InputError, match=r"gamma must be from 0\.5 to 1"):
            build_settings(Settings, {"gamma": gamma})
