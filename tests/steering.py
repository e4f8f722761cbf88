"""A run that cannot finish before the test has steered it."""

from pathlib import Path

from support import toy

QUICK = ("updater.horizon=4", "updater.epochs=1", "updater.lr=linear:1e-3:0", "env.copies=4", "callbacks=[]")
HELD = (*toy("Held"), *QUICK, "evaluator.episodes=2", "evaluator.max_steps=20", "steps=4000")


def hold():
    """Until `let_go`, the env `Held` takes over three minutes for its budget."""
    Path("hold").touch()


def let_go():
    Path("hold").unlink(missing_ok=True)
