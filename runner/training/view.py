"""What a callback sees of its run."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from runner.core.intervals import Counters
from runner.core.records import Evaluation
from runner.parts.config import Config
from runner.parts.stages import TRAIN
from runner.storage.folder import RunFolder
from runner.training.behaviour import Behaviour
from runner.training.shell import in_foreground
from runner.training.state import RunState


class RunView:
    """Read-only facts, and the few things that a callback may ask for. None of them changes the weights."""

    def __init__(self, run: RunState) -> None:
        self._run = run

    @property
    def folder(self) -> RunFolder:
        return self._run.folder

    @property
    def dir(self) -> Path:
        return self._run.folder.dir

    @property
    def config(self) -> Config:
        return self._run.config

    @property
    def stage(self) -> str:
        return self._run.stage.name

    @property
    def counters(self) -> Counters:
        """The present stage's steps, episodes and updates, and the run's seconds."""
        return dataclasses.replace(self._run.stage.counters, seconds=self._run.seconds)

    @property
    def step(self) -> int:
        return self._run.stage.counters.steps

    @property
    def place(self) -> str:
        """The step in words, with its stage if that is one of those before training."""
        return f"step {self.step:,}" + ("" if self.stage == TRAIN else f" of the stage {self.stage}")

    @property
    def progress(self) -> float:
        """The share of the present stage's budget that is spent."""
        return self._run.stage.progress

    @property
    def recent_return(self) -> float | None:
        """The mean return of the last 100 training episodes."""
        returns = self._run.recent_returns
        return sum(returns) / len(returns) if returns else None

    @property
    def evaluation(self) -> Evaluation | None:
        """The latest evaluation of this launch."""
        return self._run.evaluation

    @property
    def has_shell(self) -> bool:
        """Whether Enter would open the shell now."""
        return in_foreground()

    def stop(self, reason: str = "a callback") -> None:
        """Save and stop at the next boundary. The same command resumes the run."""
        self._run.control.stop_reason = reason

    def checkpoint(self) -> None:
        """Save the whole state at the next boundary, once every callback has heard of it."""
        self._run.control.save_wanted = True

    def save_policy(self, path: Path) -> None:
        """Write the present policy to a file."""
        self._run.write_policy(path)

    def log(self, metrics: Mapping[str, float]) -> None:
        """Add a row to `metrics.jsonl`, and so to MLflow."""
        self._run.log(metrics)


def behaviours_of(view: RunView) -> Mapping[str, Behaviour]:
    """The live behaviours, for `runner check`. Callbacks are not given them, as they could change the weights."""
    return view._run.behaviours
