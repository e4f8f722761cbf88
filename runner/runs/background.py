"""The process behind a `RunHandle`: an ordinary launch whose output goes to `output.log` in its folder."""

import os
import pickle
import sys

from runner.parts.hooks import hookimpl
from runner.runs.handle import BEGUN
from runner.runs.launch import launch
from runner.runs.restart import restart
from runner.storage.folder import RunFolder
from runner.system import live_objects
from runner.system.failures import exit_status
from runner.training.view import RunView


class OutputToFolder:
    """Until training begins there may be no folder, so the output goes to a nameless file that the handle holds.

    A pipe would not do: the run must go on when nothing reads it, or when the process that started it has exited.
    """

    @hookimpl
    def on_train_begin(self, run: RunView) -> None:
        sys.stdout.flush()
        with (run.dir / "output.log").open("ab", buffering=0) as log:
            log.write(os.pread(2, os.fstat(2).st_size, 1))
            os.pwrite(2, BEGUN, 0)
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)


def main(pickled: bytes) -> None:
    def train() -> None:
        if "dir" in (job := pickle.loads(pickled)):
            live_objects.unpack(job["objects"])
            restart(RunFolder(job["dir"]), job["accept_code"], [OutputToFolder()])
        else:
            launch(job["config"], [OutputToFolder()])

    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.exit(exit_status(train))
