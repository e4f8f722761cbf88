"""A run that cannot finish before the test has steered it."""

import contextlib
import functools
import tempfile
from pathlib import Path

from support import fingerprint, toy, train

QUICK = ("updater.horizon=4", "updater.epochs=1", "updater.lr=linear:1e-3:0", "env.copies=4", "callbacks=[]")
HELD = (*toy("Held"), *QUICK, "evaluator.episodes=2", "evaluator.max_steps=10", "steps=4000")


def hold():
    """Until `let_go`, the env `Held` takes over three minutes for its budget."""
    Path("hold").touch()


def let_go():
    Path("hold").unlink(missing_ok=True)


def everything(run):
    """The weights, every row of metrics but for its times, and the final score."""
    rows = [{key: it for key, it in row.items() if key not in ("seconds", "timestamp")} for row, _ in run.metrics()]
    return fingerprint(run), rows, run.record["eval"]


@functools.cache
def unbroken():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return everything(train(*HELD))
