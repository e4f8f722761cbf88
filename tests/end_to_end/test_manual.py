"""The manual is true: its commands compose and run, its files compose, its keys exist and its links lead somewhere."""

import contextlib
import functools
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import manual
import pytest
import surface
from manual import CHECKOUT, PAGES, RUN
from support import TINY, start, train, write
from teaching import ranked_games

import runner
from runner import provisional, registry
from runner.cli import commands, run_command
from runner.registry import KINDS, SEVERAL
from runner_plugins.tuning.search import TuneSettings

COMMANDS = manual.written_commands()
#: These run in the quick suite too.
QUICK = [
    "runner agent=sac env=pendulum updater.lr=3e-4",
    "runner agent=demo env=cartpole updater.floor=-0.5",
    "runner agent=esarsa env=cartpole plugins=[esarsa.py] updater.warmup=100",
    "runner agent=ppo env=my_env.py:MyEnv env.max_episode_steps=50 env.kwargs.stride=0.25",
    "runner agent=ppo env=cartpole plugins=[enough.py] +callbacks=enough callbacks.enough.good=100",
    "runner eval cartpole evaluator.episodes=100",
    "runner rank DIR --by return",
    "runner status",
]
#: An attribute, a file, and a key of an imagined plugin.
NOT_KEYS = {"env.agents", "reward.safetensors", "env.size"}


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """What the pages take the reader to have: their files, the tutorial's package, a run and some games."""
    folder = tmp_path_factory.mktemp("reader")
    with contextlib.chdir(folder):
        manual.write_files()
        assert run_command(["new-plugin", "demo"]) == 0
        manual.apply_edits(CHECKOUT / "docs/your-algorithm.md", Path("demo/runner_demo.py"))
        train(*TINY, f"run_dir={RUN}")
        ranked_games("games", ["env=cartpole"], 3)
    return folder


@pytest.fixture
def reader(readers_folder, tmp_path, monkeypatch):
    shutil.copytree(readers_folder, tmp_path, dirs_exist_ok=True)
    shutil.copytree(CHECKOUT / "examples/runner-pqn", "pqn")
    paths = [tmp_path / name for name in ("site", "demo", "pqn")]
    for package in paths[1:]:
        manual.install(package, paths[0])
    sys.path[:0] = map(str, paths)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
    monkeypatch.setenv("SIM_TOKEN", "not-a-real-token")
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


def split(words):
    return (words[0], words[1:]) if words[0] in commands() else ("", words)


def compose_all(words):
    space = provisional.Space(words, section="tune")
    provisional.build_settings(TuneSettings, space.own, "tune")
    # Each choice once, and each interval at its ends.
    values = [[f"{axis.key}={it}" for it in axis.choices or (axis.low, axis.high)] for axis in space.axes]
    points = [[it[index % len(it)] for it in values] for index in range(max(map(len, values), default=1))]
    return list(space.configs(points))


@functools.cache
def compose_once(*words):
    """Many commands differ only in their flags, and composing is what takes the time."""
    runner.compose(words)


def check(command):
    name, words = split(manual.words_of(command))
    if "--help" in words:
        return
    parser = surface.parsers()[f"runner {name}".strip()]
    parser.read(words)
    settings = [it for it in words if re.match(r"[+~]?[\w./]+=|.*\.yaml$", it)]
    if "evaluator=versus" in words:
        settings.append("env=tictactoe")
    if name == "list":
        assert run_command([name, *words]) == 0
    elif name == "record":
        own = dict(it.split("=", 1) for it in settings if not it.startswith("env"))
        provisional.build_settings(parser.settings[0], own)
        compose_once(*(it for it in settings if it.startswith("env")))
    elif name == "tune" or "-m" in words:
        compose_all(settings)
    elif settings or not name:
        compose_once(*(settings if name else parser.read(words).arguments))


def test_the_commands_are_found():
    assert len(COMMANDS) > 80 and set(QUICK) <= set(COMMANDS)


def test_a_shell_can_read_every_command():
    read = subprocess.run(["bash", "-n"], input="\n".join(COMMANDS), capture_output=True, text=True, check=False)
    assert (read.returncode, read.stderr) == (0, "")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_accepted(command, reader):
    check(command)


@pytest.mark.parametrize(
    "command", ["runner updater.lrr=1", "runner -m agent=ppo,pop", "runner eval RUN --xml", "runner repor runs"]
)
def test_a_wrong_command_would_be_noticed(command):
    with pytest.raises(runner.InputError):
        check(command)


def test_every_yaml_block_composes(reader):
    blocks = [it for page in PAGES for it in manual.blocks(page, "yaml") if not it.startswith("ranks:")]
    assert len(blocks) > 6
    for block in blocks:
        file, varies = str(write("block.yaml", block)), re.search(r"range\(|interval\(", block)
        assert compose_all([file]) if varies else runner.compose([file]), block


def test_every_key_and_part_that_is_named_exists():
    now, unknown = surface.present(), set()
    keys = {f"{key}.name" for key in KINDS} | NOT_KEYS
    for key, kind in KINDS.items():
        for part, names in now["keys"].items():
            prefix = f"{key}.{part.split()[-1]}" if key in SEVERAL else key
            keys |= {prefix, *(f"{prefix}.{it}" for it in names)} if part.startswith(f"{kind} ") else set()
    own = {"env": "short", "updater": "gentle", "experiment": "long", "agent": "demo", "callbacks": "enough"}
    for page in (it for it in PAGES if it.name not in ("api.md", "reference.md")):
        for word in (word for span in manual.spans(page) for word in span.split()):
            key, _, value = word.strip("'+~").partition("=")
            if re.fullmatch(rf"({'|'.join(KINDS)})(\.[a-z_]+)+", key) and not key.startswith("env.kwargs."):
                unknown |= set() if key in keys else {(page.name, word)}
            elif key in now["options"] and re.fullmatch(r"\[?[a-z0-9_,]+\]?", value):
                names = set(value.strip("[]").split(",")) - {*now["options"][key], own.get(key)}
                unknown |= {(page.name, word)} if names else set()
    assert unknown == set()


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    def anchors(file):
        titles = re.findall(r"^#+ (.*)", manual.prose(file), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in titles}

    broken, linked = [], set()
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", manual.prose(page)):
            path, _, anchor = link.partition("#")
            file = (page.parent / path).resolve() if path else page
            linked |= {file} if page == PAGES[0] else set()
            broken += [(page.name, link)] if not file.exists() or (anchor and anchor not in anchors(file)) else []
    assert (broken, set(CHECKOUT.glob("docs/*.md")) - linked) == ([], set())


def made_small(name, words):
    """With a small budget, and without what needs a person, a GPU or a cluster."""
    text = " ".join(words)
    words = [re.sub(r"^seed=(range.*|0,1,.*)", "seed=0,1", it) for it in words]
    words = [it for it in words if not it.startswith(("launcher.address", "launcher.gpus", "device="))]
    more = {"eval": ["evaluator.episodes=2"], "record": ["by=random", "episodes=2"]}.get(name, [])
    if name == "play":
        more = ["--episodes", "1", "--max-steps", "5"]
    if name in ("", "tune") and "--help" not in words:
        more = ["steps=256", "evaluator.episodes=2", "evaluator.max_steps=20"]
        more += [] if "mlflow" in text else ["~callbacks=mlflow"]
        more += ["tune.trials=2", "tune.seeds=1", "tune.rungs=2", "tune.confirm=1"] if name else []
        more += ["launcher.executor=local"] if "launcher=slurm" in words else []
        more += ["reward.trex.updates=5"] if "reward=[trex]" in words else []
    return [name, *words, *more] if name else [*words, *more]


def prepare(name, words):
    """What an earlier command on the page would have left."""
    if name == "new-plugin":
        shutil.rmtree(words[0], ignore_errors=True)
    if "env=pendulum" in words and any(it.endswith("demos=games") for it in words):
        shutil.rmtree("games")
        ranked_games("games", ["env=pendulum"], 3)
    if "init_from=clone" in words:
        train("agent=bc", "trainer.demos=games", "steps=5", "run_dir=clone")
    if "evaluator=versus" in words:
        train(*TINY, "env=tictactoe", f"run_dir={RUN}", "fresh=true")
    if f"continue_from={RUN}" in words:
        words += ["updater.horizon=4"]
        train(*words[:2], words[-1], "steps=1", "evaluator.episodes=1", f"run_dir={RUN}", "fresh=true")
    if name == "resume":
        train(*TINY, f"run_dir={RUN}", "fresh=true", "stop_after=32")


@pytest.mark.parametrize(
    "command", [it if it in QUICK else pytest.param(it, marks=pytest.mark.slow) for it in COMMANDS]
)
def test_a_command_runs(command, reader, offline_ray, monkeypatch, capsys):
    name, words = split(manual.words_of(command))
    prepare(name, words)
    words = made_small(name, words)
    monkeypatch.setattr("runner_plugins.teaching.rank.has_display", lambda: False)
    monkeypatch.setattr(sys, "stdin", io.StringIO("1\n" * 10))
    if name == "ui":
        with start("ui", *words[1:2], "--port", "0", stdout=-1) as server:
            address = server.stdout.readline()
            server.terminate()
        assert "http://127.0.0.1:" in address
    elif re.search(r"launcher=ray|placement=ray|tune.method=(pbt|asha)", command):
        offline_ray("-m", "runner", *words)
    elif name in ("pause", "stop"):
        live = runner.start("callbacks=[]", "steps=1e9", f"run_dir={RUN}", "fresh=true").wait_for_start()
        try:
            assert (run_command(words), live.state) == (0, "paused" if name == "pause" else "stopped")
        finally:
            live.stop()
    else:
        try:
            status = run_command(words)
        except SystemExit as after_help:
            status = after_help.code
        assert status == 0, "".join(capsys.readouterr())
