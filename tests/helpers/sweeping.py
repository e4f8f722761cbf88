"""What the tests of sweeps, launchers and searches share."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil
from support import train, wait_until

import runner

SMALL = (
    "preset=none",
    "env.copies=1",
    "updater.horizon=32",
    "updater.epochs=1",
    "evaluator.episodes=1",
    "callbacks=[]",
)
POOL = (*SMALL, "trainer=pool", "env=gym", "env.id=faulty.py:Faulty", "env.copies=3", "steps=600")
TWELVE = ("agent=ppo,a2c,dqn", "env=cartpole,acrobot", "seed=0,1", "steps=4000", "evaluator.episodes=1")

#: A CartPole that misbehaves at its 100th step, if `fault` says so and the file `armed` exists.
FAULTY = """
import ctypes, os, signal, time
from gymnasium.envs.classic_control import CartPoleEnv

class Faulty(CartPoleEnv):
    def __init__(self, fault="none", folder="."):
        super().__init__()
        self.fault, self.count, self.armed = fault, 0, os.path.join(folder, "armed")

    def step(self, action):
        self.count += 1
        if self.count >= 100 and os.path.exists(self.armed):
            if self.fault == "raise":
                raise ValueError("the pole broke")
            if self.fault == "segfault":
                ctypes.string_at(0)
            if self.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "exit":
                os._exit(0)
            if self.fault == "slow":
                time.sleep(0.02)
        return super().step(action)
"""


def faulty(*faults):
    """Write the env, armed, and return the arguments that select it."""
    Path("faulty.py").write_text(FAULTY)
    Path("armed").touch()
    return "env.id=faulty.py:Faulty", "env=gym", f"env.kwargs.fault={','.join(faults)}", "env.max_episode_steps=50"


def runs(root="runs"):
    return runner.RunFolder.under(root)


def hashes(root="runs"):
    assert {run.state for run in runs(root)} == {"finished"}
    return {run.dir.relative_to(Path(root).absolute()): run.record["weights_sha256"] for run in runs(root)}


def hashes_alone(*sweep):
    """The hashes of a sweep's jobs, each trained by itself in this process."""
    points = [[]]
    for key, _, values in (word.partition("=") for word in sweep):
        points = [[*point, f"{key}={value}"] for point in points for value in values.split(",")]
    for point in points:
        train(*point, "root=alone", "callbacks=[]")
    return hashes("alone")


def wait_for_running(count, process, beyond=0):
    """Wait until `count` runs are training, each with a checkpoint past the step `beyond`."""

    def ready():
        assert process.poll() is None, f"the sweep ended too early:\n{process.stderr.read()}"
        found = [run for run in runs() if run.state == "running" and run.record["steps"] > beyond]
        return found if sum(any(run.checkpoints.glob("state-*")) for run in found) >= count else None

    return wait_until(ready, 600)


def freeze_a_job(sweep, finished, parent):
    """Once so many runs have finished, suspend a job under the pid `parent`, so that it cannot outrun a fault."""

    def under_way(run):
        return run.state == "running" and any(run.checkpoints.glob("state-*")) and 0 < run.record["progress"] < 0.6

    def frozen():
        assert sweep.poll() is None, f"the sweep ended too early:\n{sweep.stderr.read()}"
        if sum(run.state == "finished" for run in runs()) < finished:
            return None
        for run in filter(under_way, runs()):
            for process in psutil.Process(parent).children(recursive=True):
                with suppress(psutil.Error):
                    if any(it.path == str(run.dir / ".lock") for it in process.open_files()):
                        process.suspend()
                        if under_way(run):
                            return process
                        process.resume()
        return None

    return wait_until(frozen, 900)


def mlflow_statuses(store="runs/mlflow.db"):
    """Read straight from the store: importing MLflow would cost more than the sweep."""
    try:
        with closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as database:
            return sorted(status for (status,) in database.execute("select status from runs"))
    except sqlite3.OperationalError:
        return []
