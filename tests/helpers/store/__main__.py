"""Store what users make with a release, in tests/promises/stored/COMMIT.

    cd tests/helpers && RELEASE/.venv/bin/python -m store

RELEASE is a clean checkout of the released commit, installed with `pip install -e '.[all]'`. A case that is stored
already is left as it is, since later versions are tested against it.
"""

import contextlib
import functools
import io
import json
import os
import platform
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import psutil

import runner
import runner_conf
import runner_plugins
from runner.cli.main import run_command
from runner.parts.registry import load_registry

from . import FOLDER, HOST, PLACED, STORED, FirstUpdate, arithmetic, as_the_user, cases, reward_values

FILES = Path(__file__).with_name("files")
COUNTS = ("steps", "episodes", "updates", "gradient_steps")


def main():
    release = describe_release()
    folder = STORED / release["commit"][:7]
    folder.mkdir(exist_ok=True)
    if not (file := folder / "release.json").exists():
        write_json(file, release)
    elif json.loads(file.read_text()) != release:
        sys.exit(f"{folder} was written with other versions or on another kind of CPU, so nothing can be added here.")
    if not (folder / "files").exists():
        with working_folder(FILES):
            make_files()
            keep(folder / "files")
    for file in FILES.glob("*.*"):
        if not (folder / "files" / file.name).exists():
            shutil.copy(file, folder / "files")
    makers = {name: functools.partial(store_run, name) for name in cases.RUNS}
    makers |= {name: functools.partial(store_search, words) for name, words in cases.SEARCHES.items()}
    for name, make in (makers | {"sweep": store_sweep, "mlflow": store_tracked}).items():
        if not (folder / name / "expected.json").exists():
            print(f"Storing {name}", flush=True)
            shutil.rmtree(folder / name, ignore_errors=True)
            expected = make(folder / name)
            pack(folder / name)
            write_json(folder / name / "expected.json", expected)


def describe_release():
    """Which code is running. It must be one commit's, with no change."""
    checkout = Path(runner.__file__).parents[1]
    git = functools.partial(subprocess.check_output, cwd=checkout, text=True)
    if not all(Path(it.__file__).is_relative_to(checkout) for it in (runner_plugins, runner_conf)):
        sys.exit(f"runner is that of {checkout}, and runner_plugins or runner_conf is not.")
    if changed := git(["git", "status", "--porcelain"]):
        sys.exit(f"{checkout} is no release, as it has changes:\n{changed}")
    registry = load_registry()
    return {
        "commit": git(["git", "rev-parse", "HEAD"]).strip(),
        "version": version("rl-runner"),
        "arithmetic": arithmetic(),
        "parts": sorted(f"{kind}/{name}" for kind, name in registry.entries),
        "pairings": sorted(it.stem for it in Path(runner_conf.__file__).with_name("agent").glob("*.yaml")),
    }


def make_files():
    """What the commands start from, beside the user's code: ranked games, a run, a fitted reward and a package."""
    succeed("record", *cases.CORRIDOR.split(), "demos=games", "episodes=5", "by=random")
    succeed("rank", "games", "--by", "return")
    runner.train(*cases.PARENT.split())
    fitted = runner.train(*cases.RUNS["trex-fitting"][0].split(), "seed=2")
    shutil.copy(fitted.dir / "reward.safetensors", ".")
    shutil.rmtree("runs")
    succeed("new-plugin", "demo")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", "installed", "./demo"], check=True)
    shutil.rmtree("demo")
    next(Path("installed").glob("*/direct_url.json")).unlink()
    games = minari.MinariDataset(os.path.abspath("games/data"))
    games = [{name: getattr(it, name).tolist() for name in ("observations", "actions", "rewards")} for it in games]
    write_json(Path("contents.json"), {"games": games, "reward": reward_values("reward.safetensors")})


def store_run(name, folder):
    words, stop_after = cases.RUNS[name][0].split(), cases.RUNS[name][1]
    right = name not in cases.FAULTY
    with working_folder(folder.with_name("files")) as given, as_the_user():
        parts = sorted({f"{it.kind}/{it.part}" for it in runner.compose(words).selections()})
        run = runner.train(*words, f"stop_after={stop_after}")
        assert run.state == "stopped"
        stopped = summary(run) | {"stage": run.record["stage"], "progress": run.record["progress"]}
        keep(folder / "stopped", given)
        resumed = summary(runner.train(*words, callbacks=[update := FirstUpdate()]))
    with working_folder(folder.with_name("files")) as given, as_the_user():
        run = runner.train(*words)
        assert not right or resumed == summary(run), "the release itself does not resume this run exactly"
        record_actions(run, folder / "actions.npz")
        keep(folder / "finished", given)
        return {
            **{"kind": "run", "words": words, "stop_after": stop_after, "dir": os.path.relpath(run.dir)},
            **{"parts": parts, "stopped": stopped, "finished": summary(run)},
            "next_update": update.metrics if right else None,
            "returns": json.loads(succeed("eval", str(run.dir), "--json"))["returns"] if right else None,
        }


def record_actions(run, file):
    """For each behaviour, one episode of drawn observations and the policy's actions, as `gymnasium.spaces.flatten`."""
    arrays = {}
    for name in run.record.get("behaviours", [""]):
        if (policy := runner.load_policy(run.dir, name or None, run.config["plugins"])).agent.learns:
            # 35bf811 left a loaded agent in training mode, in which BatchNorm cannot take one observation.
            policy.agent.eval()
            policy.observation_space.seed(0)
            seen = [policy.observation_space.sample() for _ in range(12)]
            arrays[f"{name}/observations"] = [gym.spaces.flatten(policy.observation_space, it) for it in seen]
            arrays[f"{name}/actions"] = [gym.spaces.flatten(policy.action_space, policy.act(it)) for it in seen]
            print(f"  {len(np.unique(arrays[f'{name}/actions'], axis=0))} different actions")
    np.savez_compressed(file, **arrays)


def store_sweep(folder):
    """Ctrl-C, with one job finished, one under way and one not begun."""
    return {"kind": "sweep", **interrupt(cases.SWEEP.split(), folder)}


def store_search(words, folder):
    """Ctrl-C, with one trial finished, one past its first rung and one not drawn."""
    return {"kind": "search", **interrupt(words.split(), folder)}


def interrupt(words, folder):
    with working_folder(folder.with_name("files")) as given, launched(words) as process:
        hold(process, runs=2, progress=0.6)
        process.send_signal(signal.SIGINT)
        # The held job cannot answer, so there is nothing to wait for.
        time.sleep(3)
        Path("hold").unlink()
        process.wait()
        stopped = {os.path.relpath(it.dir): it.state for it in runner.RunFolder.under("runs")}
        assert sorted(stopped.values()) == ["finished", "stopped"], stopped
        keep(folder / "stopped", given)
    with working_folder(folder.with_name("files")):
        succeed(*words)
        finished = {os.path.relpath(it.dir): summary(it) for it in runner.RunFolder.under("runs")}
        winners = [json.loads(it.read_text())["winner"] for it in Path("runs").glob("*/search.json")]
        return {"words": words, "stopped": stopped, "finished": finished, "winners": winners}


def store_tracked(folder):
    """A power cut: MLflow is ahead of the checkpoint, and `metrics.jsonl` is ahead of MLflow."""
    words = cases.TRACKED.split()
    with working_folder(folder.with_name("files")) as given, launched(words) as process:
        hold(process, runs=1, progress=0.5)
        (run,) = runner.RunFolder.under("runs")
        written = max(row["step"] for row, _ in run.metrics())
        wait_for(process, lambda: Path("runs/mlflow.db").exists() and last_step_sent() == written)
        for uploader in psutil.Process(process.pid).children():
            uploader.kill()
        hold(process, runs=1, progress=0.7)
        process.kill()
        process.wait()
        assert 128 < last_step_sent() < max(row["step"] for row, _ in run.metrics()) < 256
        # As SQL it is a tenth of the size, and the paths in it can be changed.
        with contextlib.closing(sqlite3.connect("runs/mlflow.db")) as database:
            Path("runs/mlflow.sql").write_text("\n".join(database.iterdump()) + "\n")
        Path("runs/mlflow.db").unlink()
        keep(folder / "stopped", given)
        return {"kind": "mlflow", "words": words, "dir": os.path.relpath(run.dir)}


def last_step_sent():
    with contextlib.closing(sqlite3.connect("runs/mlflow.db")) as database:
        return database.execute("SELECT max(step) FROM metrics").fetchone()[0]


@contextlib.contextmanager
def launched(words):
    with subprocess.Popen([sys.executable, "-m", "runner", *words]) as process:
        try:
            yield process
        finally:
            process.kill()


def hold(process, runs, progress):
    """Let the command go on until so many runs have begun, and the last has come this far."""
    Path("next").write_text(f"{runs} {progress}")
    Path("held").unlink(missing_ok=True)
    Path("next").replace("hold")
    wait_for(process, Path("held").exists)
    Path("held").unlink()


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, "the command ended too soon"
        time.sleep(0.1)


def summary(run):
    return {key: run.record[key] for key in (*COUNTS, "weights_sha256")} | {"curve": [list(it) for it in run.curve()]}


def succeed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert run_command(words) == 0
    return output.getvalue()


@contextlib.contextmanager
def working_folder(files):
    """An empty folder with the user's files in it. Yields their names."""
    path = list(sys.path)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(files, ".", dirs_exist_ok=True)
        yield os.listdir()
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(os.getcwd()):
                del sys.modules[name]
    sys.path[:] = path


def keep(target, given=()):
    """Copy what the command has made, with nothing that names this machine. Hidden files are only locks."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "hold", "output.log")
    shutil.copytree(".", target, ignore=lambda at, names: {*ignored(at, names), *(given if at == "." else ())})
    for file in [it for name in PLACED for it in target.rglob(name)]:
        text = file.read_text().replace(os.getcwd(), FOLDER).replace(platform.platform(), "Linux")
        for quote in "\"'":
            text = text.replace(f"{quote}{socket.gethostname()}{quote}", f"{quote}{HOST}{quote}")
        file.write_text(text)


def pack(folder):
    """A run holds its weights three times, and much JSON. One archive for both moments is a quarter of their size."""
    with tarfile.open(folder / "folders.tar.xz", "w:xz") as archive:
        for moment in sorted(it for it in folder.iterdir() if it.is_dir()):
            archive.add(moment, moment.name, filter=lambda it: it.replace(uid=0, gid=0, uname="", gname="", deep=False))
            shutil.rmtree(moment)


def write_json(file, value):
    file.write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    main()
