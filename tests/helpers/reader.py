"""A reader of the manual, who has its files and tries its commands with small budgets. It serves every release."""

import contextlib
import functools
import io
import os
import re
import shutil
import sys
import zlib
from pathlib import Path

import manual
import surface
from manual import RUN
from support import TINY, start, train, write
from teaching import ranked_games

import runner
from runner import provisional
from runner.cli.entry_points import commands
from runner.cli.main import run_command
from runner.parts import registry
from runner_plugins.apps.report.rules import read_rules
from runner_plugins.tuning.search import TuneSettings

SMALL = ("steps=256", "evaluator.episodes=2", "evaluator.max_steps=20")


def make_run_and_games():
    train(*TINY, f"run_dir={RUN}")
    ranked_games("games", ["env=cartpole"], 3)


@contextlib.contextmanager
def as_reader(folder, monkeypatch):
    """With a copy of `folder` as the working folder, and the packages in it installed."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    paths = [Path("site").absolute(), *(it.parent for it in Path.cwd().glob("*/pyproject.toml"))]
    for package in paths[1:]:
        manual.install(package, paths[0])
    sys.path[:0] = map(str, paths)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
    monkeypatch.setenv("SIM_TOKEN", "not-a-real-token")
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


def check(words, version="today"):
    """Parse a command and compose its settings, without running it."""
    name, words = _split(words)
    if "--help" in words:
        return
    parser = surface.parsers()[f"runner {name}".strip()]
    parser.read(words)
    settings = [it for it in words if re.match(r"[+~]?[\w./]+=|.*\.yaml$", it)]
    if "evaluator=versus" in words:
        settings.append("env=tictactoe")
    if "my_game" in words:
        settings.append("env=unity")
    if name == "list":
        assert run_command([name, *words]) == 0
    elif name == "report":
        for file in (it for it in settings if it.endswith(".yaml")):
            read_rules(Path(file), {})
    elif name == "import":
        _compose_once(version, *(it for it in settings if "=" in it))
    elif name == "record":
        own = dict(it.split("=", 1) for it in settings if not it.startswith("env"))
        provisional.build_settings(parser.settings[0], own)
        _compose_once(version, *(it for it in settings if it.startswith("env")))
    elif name == "tune" or "-m" in words:
        _compose_all(settings)
    elif settings or not name:
        _compose_once(version, *(settings if name else parser.read(words).arguments))


def command_for(block):
    """Write a block of YAML to a file, and return the command that takes it."""
    if block.startswith("ranks:"):
        ranked_games("ranked", ["env=cartpole"], 5)
        write("ranked/ranking.yaml", block)
        return ["rank", "ranked", "--show"]
    if block.startswith("# rules.yaml"):
        return ["report", "rules.yaml"]
    file = write(f"block_{zlib.crc32(block.encode())}.yaml", block)
    return ["tune"] * ("interval(" in block) + ["-m"] * ("range(" in block) + [str(file)]


def run(words, offline_ray, monkeypatch, capsys):
    name, words = _split(words)
    _prepare(name, words)
    words = _made_small(name, words)
    monkeypatch.setattr("runner_plugins.teaching.rank.has_display", lambda: False)
    monkeypatch.setattr(sys, "stdin", io.StringIO("1\n" * 10))
    if name == "ui":
        with start("ui", *words[1:2], "--port", "0", stdout=-1) as server:
            address = server.stdout.readline()
            server.terminate()
        assert "http://127.0.0.1:" in address
    elif re.search(r"launcher=ray|placement=ray|tune.method=(pbt|asha)", " ".join(words)):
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


def _split(words):
    return (words[0], words[1:]) if words[0] in commands() else ("", list(words))


def _compose_all(words):
    space = provisional.Space(words, section="tune")
    provisional.build_settings(TuneSettings, space.own, "tune")
    # Each choice once, and each interval at its ends.
    values = [[f"{axis.key}={it}" for it in axis.choices or (axis.low, axis.high)] for axis in space.axes]
    points = [[it[index % len(it)] for it in values] for index in range(max(map(len, values), default=1))]
    assert list(space.configs(points))


@functools.cache
def _compose_once(version, *words):
    """Many commands differ only in their flags, and composing is what takes the time. Each version has its files."""
    runner.compose(words)


def _made_small(name, words):
    """With a small budget, and without what needs a person, a GPU or a cluster."""
    text = " ".join(words)
    words = [re.sub(r"^seed=(range.*|0,1,.*)", "seed=0,1", it) for it in words]
    words = [it for it in words if not it.startswith(("launcher.address", "launcher.gpus", "device="))]
    more = {"eval": ["evaluator.episodes=2"], "record": ["by=random", "episodes=2"]}.get(name, [])
    if name == "play":
        more = ["--episodes", "1", "--max-steps", "5"]
    if name in ("", "tune") and "--help" not in words:
        more = [*SMALL] if "mlflow" in text else [*SMALL, "~callbacks=mlflow"]
        if "Expert.demo" in text and "env=" not in text:
            # There is no env to evaluate in.
            more = [it for it in more if not it.startswith("evaluator.")]
        more += ["tune.trials=2", "tune.seeds=1", "tune.rungs=2", "tune.confirm=1"] if name else []
        more += ["launcher.executor=local"] if "launcher=slurm" in words else []
        more += ["reward.trex.updates=5"] if "reward=[trex]" in words else []
        more += ["seed=0"] if "-m" in words and "seed=" not in text else []
    return [name, *words, *more] if name else [*words, *more]


def _prepare(name, words):
    """What an earlier command on the page would have left."""
    if name == "new-plugin":
        shutil.rmtree(words[0], ignore_errors=True)
    if "env=pendulum" in words and any(it.endswith("demos=games") for it in words):
        shutil.rmtree("games")
        ranked_games("games", ["env=pendulum"], 3)
    if name and "runs/thermostat" in words:
        train(*TINY, "env=room.py:Room", "run_dir=runs/thermostat")
    if name == "report" and words[0] in ("runs/discount", "runs/paper"):
        train(*TINY, "evaluator.every=64", f"study={Path(words[0]).name}")
    if "rules.yaml" in words:
        train(*TINY, "preset=auto")
    if "init_from=clone" in words:
        train("agent=bc", "trainer.demos=games", "steps=5", "run_dir=clone")
    if "my_game" in words:
        train(*TINY, "env=unity", "env.path=Builds/MyGame", "run_dir=my_game")
    if "evaluator=versus" in words:
        train(*TINY, "env=tictactoe", f"run_dir={RUN}", "fresh=true")
    if f"continue_from={RUN}" in words:
        words += ["updater.horizon=4"]
        train(*words[:2], words[-1], "steps=1", "evaluator.episodes=1", f"run_dir={RUN}", "fresh=true")
    if "model.zip" in words or "init_from=imported" in words:
        from stable_baselines3 import PPO

        PPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0, device="cpu").save("model.zip")
    if "init_from=imported" in words:
        shutil.rmtree("imported")
        assert run_command(["import", "model.zip", "env=CartPole-v1", "run_dir=imported", "callbacks=[]"]) == 0
    if name == "import":
        shutil.rmtree("imported")
        Path("cartpole.yaml").unlink()
    if name == "resume":
        train(*TINY, f"run_dir={RUN}", "fresh=true", "stop_after=32")
