"""`+callbacks=video`."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import runner
from runner import provisional, setting
from runner_plugins.tracking.contents import videos_of

from .recorder import Recorder


class Video:
    """Records a greedy episode at each evaluation and at the end, in RUN/videos. Every tracker shows them."""

    @dataclass
    class Settings:
        max_steps: int = setting(1000, "A video is cut after this many steps.", low=1, high=1_000_000)

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        runner.require("imageio_ffmpeg", "play")

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.recorder: Recorder | None = None

    @runner.hookimpl
    def on_train_begin(self, run: runner.RunView) -> None:
        # The run will pass these points again, perhaps by another way.
        for video in videos_of(run.folder):
            if video.key == "final/video" or video.step > (run.step if run.stage == "train" else 0):
                video.file.unlink()
        run.save_policy(_policy_copy(run.folder))
        self.recorder = self._open(_policy_copy(run.folder))

    @runner.hookimpl
    def on_boundary(self, run: runner.RunView, evaluation: runner.Evaluation | None) -> None:
        if evaluation is not None and run.stage == "train":
            self._wait()
            run.save_policy(_policy_copy(run.folder))
            self._start(_policy_copy(run.folder), _video_file(run.folder, "eval", run.step))

    @runner.hookimpl
    def on_train_end(self, run: runner.RunView, outcome: runner.Outcome) -> None:
        try:
            self._wait()
            if outcome.status == "finished":
                self._record_final(run.folder)
        finally:
            self._close()
            _policy_copy(run.folder).unlink(missing_ok=True)

    @runner.hookimpl
    def on_already_finished(self, folder: runner.RunFolder) -> None:
        if not _video_file(folder, "final", folder.record["steps"]).exists():
            self.recorder = self._open(folder.policy_file)
            try:
                self._record_final(folder)
            finally:
                self._close()

    @runner.hookimpl
    def on_sweep_job(self, folder: runner.RunFolder) -> None:
        if folder.exists and folder.state == "finished":
            with self._only_warning():
                self.on_already_finished(folder)

    def _open(self, policy: Path) -> Recorder:
        try:
            return Recorder(policy, self.settings.max_steps)
        except (runner.InputError, runner.RunError) as error:
            raise runner.InputError(
                f"No video can be recorded. {error}\nMend that, or leave out +callbacks=video"
            ) from None

    def _record_final(self, folder: runner.RunFolder) -> None:
        file = _video_file(folder, "final", folder.record["steps"])
        self._start(folder.policy_file, file)
        self._wait()
        if file.exists():
            runner.tell(f"  video   {provisional.shown_path(file)}")

    def _start(self, policy: Path, video: Path) -> None:
        with self._only_warning():
            self.recorder = self.recorder or Recorder(policy, self.settings.max_steps)
            self.recorder.start(policy, video)

    def _wait(self) -> None:
        if self.recorder is not None:
            with self._only_warning():
                self.recorder.wait()

    def _close(self) -> None:
        recorder, self.recorder = self.recorder, None
        if recorder is not None:
            recorder.close()

    @contextlib.contextmanager
    def _only_warning(self) -> Iterator[None]:
        """A video is not worth a run. The next one gets a new recorder."""
        try:
            yield
        except Exception as error:
            self._close()
            runner.tell(f"A video was not recorded. {error}", "warning")


def _video_file(folder: runner.RunFolder, kind: str, step: int) -> Path:
    return folder.dir / "videos" / f"{kind}-{step:010d}.mp4"


def _policy_copy(folder: runner.RunFolder) -> Path:
    """The next launch removes a file with such a name, if this one is killed."""
    return folder.dir / f".video-policy.{os.getpid()}.partial"
