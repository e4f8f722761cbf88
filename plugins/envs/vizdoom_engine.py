"""Starts ViZDoom's engine so that it leaves nothing behind. ViZDoom runs this file as a script, in the engine's place.

On its own, the engine writes into the working folder, dies of a Ctrl-C before the run has saved, and after a `kill -9`
of the run stays for ever, with its shared memory.
"""

import contextlib
import os
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

_LIFELINE = "lifeline"


class Enclosure:
    """A folder for one engine, and a `program` that starts it there. It ends when this closes or this process does."""

    def __init__(self, engine: str) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="runner-vizdoom-"))
        os.mkfifo(self._folder / _LIFELINE)
        self._lifeline = open(self._folder / _LIFELINE, "r+b", buffering=0)  # noqa: SIM115
        self.program = self._folder / "vizdoom"
        command = shlex.join([sys.executable, "-I", "-S", __file__, str(self._folder), engine])
        self.program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.program.chmod(0o700)

    def close(self) -> None:
        self._lifeline.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _become_engine(folder: str, *command: str) -> None:
    """A child stays behind, and clears up when the other end of the lifeline is gone."""
    os.setsid()
    os.chdir(folder)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2})
    engine, lifeline = os.getpid(), os.open(_LIFELINE, os.O_RDONLY | os.O_NONBLOCK)
    if os.fork():
        os.execv(command[0], command)
    os.set_blocking(lifeline, True)
    os.read(lifeline, 1)
    if os.getppid() == engine:
        with contextlib.suppress(ProcessLookupError):
            os.kill(engine, signal.SIGKILL)
    for memory in Path("/dev/shm").glob(f"ViZDoom*{command[command.index('+viz_instance_id') + 1]}"):
        memory.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _become_engine(*sys.argv[1:])
