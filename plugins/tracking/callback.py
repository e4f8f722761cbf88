"""A tracker's callback. It keeps the tracker off the training path: another process reads the run folder."""

import abc
import importlib.util
from collections.abc import Generator

import runner

from .destination import Destination
from .uploader_process import UploaderProcess


class TrackerCallback(abc.ABC):
    uploader: UploaderProcess | None = None

    @abc.abstractmethod
    def destination(self, config: runner.Config) -> Destination: ...

    def may_lack(self, folder: runner.RunFolder, config: runner.Config) -> bool:
        """Whether to start an uploader for a run that had finished before this command."""
        return True

    @runner.hookimpl
    def on_train_begin(self, run: runner.RunView) -> None:
        # A sweep has one uploader, on its launching side.
        if not run.config.in_sweep:
            self.on_sweep_job(run.folder, run.config)

    @runner.hookimpl(trylast=True)
    def on_train_end(self) -> None:
        # After every other callback, so that their files are sent and their summary is not kept waiting.
        self.on_sweep_end()

    @runner.hookimpl(wrapper=True)
    def on_already_finished(self, folder: runner.RunFolder, config: runner.Config) -> Generator[None, object, object]:
        if self.may_lack(folder, config):
            self.on_sweep_job(folder, config)
        try:
            return (yield)
        finally:
            self.on_sweep_end()

    @runner.hookimpl
    def on_sweep_job(self, folder: runner.RunFolder, config: runner.Config) -> None:
        destination = self.destination(config)
        self.uploader = self.uploader or UploaderProcess(type(destination))
        self.uploader.follow(folder, destination)

    @runner.hookimpl
    def on_sweep_end(self) -> None:
        uploader, self.uploader = self.uploader, None
        if uploader is not None:
            uploader.close()


def require_installed(library: str) -> None:
    """Refuse a missing library before training, without the time that importing it takes. Its extra has its name."""
    found = importlib.util.find_spec(library)
    # Without the library, a folder of its logs in the working folder would pass for it.
    if found is None or found.origin is None:
        raise runner.InputError(
            f"{library} is not installed. It comes with the extra '{library}'.\n"
            f"From Runner's checkout, run: pip install '.[{library}]'"
        )
