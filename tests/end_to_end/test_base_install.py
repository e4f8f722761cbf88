"""With only the base install, training works and every optional feature names its extra."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import TINY, write

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
GAMES = next(CHECKOUT.glob("tests/promises/stored/*/games"))
TRAIN = " ".join(TINY) + " callbacks=[]"
WORKS = [f"{TRAIN} run_dir=run", "eval run", "status .", "list", "--help", "tune --help", "completion --line=runner"]
FEATURES = {
    "env=pong": "atari",
    "env=ALE/Seaquest-v5": "atari",
    "env=gym env.id=ale_py:ALE/Pong-v5": "atari",
    "env=gym env.id=ALE/Pong-v5": "atari",
    "env=vector env.id=Hopper-v5": "mujoco",
    "env=lunarlander": "box2d",
    "env=gym env.id=LunarLander-v3": "box2d",
    "check env=lunarlander": "box2d",
    "env=envpool env.id=CartPole-v1": "envpool",
    "env=minigrid_empty": "minigrid",
    "env=gym env.id=MiniGrid-Empty-5x5-v0": "minigrid",
    "experiment=doorkey_curriculum": "minigrid",
    "env=dm_control": "dm-control",
    "env=vizdoom": "vizdoom",
    "env=unity": "unity",
    "env=hopper": "mujoco",
    "env=Swimmer-v5": "mujoco",
    "env=tictactoe": "pettingzoo",
    "env=simple_spread": "pettingzoo",
    "experiment=two_behaviours": "pettingzoo",
    "export run --onnx policy.onnx": "onnx",
    "export run --register name": "onnx",
    "+callbacks=export": "onnx",
    "+callbacks=tensorboard": "tensorboard",
    "+callbacks=wandb": "wandb",
    "play run": "play",
    "play run --video run.mp4": "play",
    "-m seed=0,1 hydra/launcher=joblib": "joblib",
    "-m seed=0,1 launcher=ray": "ray",
    "trainer=pool trainer.placement=ray": "ray",
    "tune tune.method=asha updater.gamma=0.9,0.99": "ray",
    "-m seed=0,1 launcher=slurm": "slurm",
    "tune updater.gamma=0.9,0.99": "tune",
    "record env=cartpole demos=new by=random": "teach",
    "record env=cartpole demos=new": "teach",
    "rank games --by return": "teach",
    "agent=bc trainer.demos=games": "teach",
    "reward=[trex] reward.trex.demos=games": "teach",
    "reward=[gail] reward.gail.demos=games": "teach",
    "ui --port 0": "ui",
}

#: Loaded by every Python that is started, workers included.
HIDE = """
    import importlib.machinery, json, os

    HIDDEN, find_spec = set(json.loads(os.environ["HIDDEN"])), importlib.machinery.PathFinder.find_spec
    importlib.machinery.PathFinder.find_spec = staticmethod(
        lambda name, *more: None if name in HIDDEN else find_spec(name, *more)
    )
"""
RUN_ALL = """
    import contextlib, io, json, sys
    from runner.cli.main import run_command

    results = {}
    for command in sys.argv[1:]:
        with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(said):
            try:
                status = run_command(command.split())
            except SystemExit as after_help:
                status = after_help.code
        results[command] = status, said.getvalue()
    json.dump(results, open("results.json", "w"))
"""


def base_packages():
    """Runner's dependencies, and theirs."""
    found, waiting = set(), [(Requirement(it), {""}) for it in PROJECT["dependencies"]]
    while waiting:
        wanted, extras = waiting.pop()
        key = (canonicalize_name(wanted.name), *sorted(wanted.extras))
        if key not in found and (not wanted.marker or any(wanted.marker.evaluate({"extra": it}) for it in extras)):
            found.add(key)
            waiting += [(Requirement(it), {"", *wanted.extras}) for it in metadata.requires(wanted.name) or ()]
    return {name for name, *_ in found} | {"rl-runner"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("base"), base_packages()
    owners = metadata.packages_distributions()
    hidden = [module for module, names in owners.items() if not base & set(map(canonicalize_name, names))]
    assert {"ray", "pygame", "minari", "pytest", "hydra_plugins"} <= set(hidden)
    write(folder / "site/sitecustomize.py", HIDE)
    shutil.copytree(GAMES, folder / "games")
    environment = os.environ | {"HIDDEN": json.dumps(hidden), "PYTHONPATH": str(folder / "site")}
    words = [sys.executable, write(folder / "run_all.py", RUN_ALL), *WORKS, *FEATURES]
    subprocess.run(words, cwd=folder, env=environment | {"XDG_CACHE_HOME": str(folder)}, check=True, timeout=600)
    return json.loads((folder / "results.json").read_text()), folder


def test_what_needs_no_extra_works(results):
    assert {command: results[0][command] for command in WORKS if results[0][command][0]} == {}
    assert "fails to load" not in " ".join(results[0]["list"][1].split())


def test_every_optional_feature_names_its_extra_and_leaves_nothing(results):
    said, folder = results
    wrong = {
        command: said[command]
        for command, extra in FEATURES.items()
        if said[command][0] != 2
        or "Traceback" in said[command][1]
        or f"pip install '.[{extra}]'" not in said[command][1]
    }
    assert wrong == {}
    assert [it.parent.name for it in folder.rglob("run.json")] == ["run"] and not (folder / "new").exists()


def test_every_extra_is_tried_and_every_extra_that_is_named_exists():
    extras = set(PROJECT["optional-dependencies"]) - {"all", "dev"}
    sources = "".join(it.read_text() for top in ("runner", "plugins") for it in (CHECKOUT / top).rglob("*.py"))
    assert set(FEATURES.values()) == extras >= set(re.findall(r'\brequire\([^,()]+, "([\w-]+)"\)', sources))
