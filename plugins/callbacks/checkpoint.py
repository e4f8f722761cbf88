"""Checkpoints during a run. The driver itself saves when a run stops or finishes."""

from dataclasses import dataclass

import runner
from runner import Interval, setting


class Checkpoint(runner.Stateful):
    """The whole state now and then, numbered policies spread over the run, and the best policy."""

    @dataclass
    class Settings:
        every: Interval = setting("3min", "How often the whole state is saved.")
        keep: int = setting(5, "How many numbered policies are spread over the run.", low=0, high=10_000)

    transient = ("settings", "cadence", "numbered_at")

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.best: float | None = None
        self.numbered_at = 0.0

    @runner.hookimpl
    def on_train_begin(self, run: runner.RunView) -> None:
        self.cadence = runner.Cadence(self.settings.every, run.counters)
        self.numbered_at = run.progress if run.stage == "train" else 0.0
        run.folder.checkpoints.mkdir(exist_ok=True)
        # The run will pass these points again, perhaps by another way.
        for path in run.folder.checkpoints.glob(f"policy-{'[0-9]' * 10}.safetensors"):
            if int(path.stem.removeprefix("policy-")) > (run.step if run.stage == "train" else 0):
                path.unlink()

    @runner.hookimpl
    def on_boundary(self, run: runner.RunView, evaluation: runner.Evaluation | None) -> None:
        if self.cadence.due(run.counters) or (run.stage != "train" and run.progress >= 1):
            run.checkpoint()
        if run.stage != "train":
            return
        keep, progress = self.settings.keep, run.progress
        if int(progress * keep) > int(self.numbered_at * keep):
            run.save_policy(run.folder.checkpoints / f"policy-{run.step:010d}.safetensors")
            # Without evaluations during training, the best is judged by the training episodes.
            if not any(getattr(run.config.part("evaluator").settings, it, None) for it in ("every", "env")):
                # Returns in different lessons do not compare, so in a curriculum it is the latest.
                self._consider(run, 0.0 if len(run.config.lessons) > 1 else run.recent_return)
        self.numbered_at = progress
        if evaluation is not None:
            self._consider(run, evaluation.mean)

    def _consider(self, run: runner.RunView, score: float | None) -> None:
        if score is not None and (self.best is None or score >= self.best):
            self.best = score
            run.save_policy(run.folder.checkpoints / "best.safetensors")
