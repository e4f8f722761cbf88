"""The uploader: a low-priority process that follows the run folders named on its standard input."""

import gc
import importlib
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import runner

from . import configure_mlflow
from .address import Address
from .uploader_process import END, PATIENCE

if TYPE_CHECKING:
    from .run_sync import RunSync

_PERIOD = 3.0
_LONGEST_BACK_OFF = 60.0
#: An embedded store is slow only when the machine is busy, so it is given time to finish after the launch has gone.
_EMBEDDED_PATIENCE = 600.0


class Inbox:
    """What the launching side has said so far."""

    def __init__(self) -> None:
        self.folders: dict[Path, Address] = {}
        self.over = threading.Event()
        self.sending = threading.Event()

    def listen(self) -> None:
        for line in sys.stdin.buffer:
            if line == END or not line.endswith(b"\n"):
                break
            folder, *address = json.loads(line)
            self.folders[Path(folder)] = Address(*address)
        else:
            # The launch was killed. Its runs let go of their folders a moment after its end of the pipe.
            deadline = time.monotonic() + 3
            while time.monotonic() < deadline and any(runner.RunFolder(it).alive for it in self.folders):
                time.sleep(0.05)
        self.over.set()
        # A server is not to blame for the time that importing MLflow takes on a busy machine.
        self.sending.wait()
        time.sleep(_EMBEDDED_PATIENCE if all(it.file for it in self.folders.values()) else PATIENCE + 1)
        os._exit(1)


def main() -> None:
    # With one core there is no spare one to work on, and whatever this takes is taken from training.
    os.nice(19 if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 else 10)
    # A scheduler signals every process of a job, and this one has yet to record how the job ended.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    inbox = Inbox()
    threading.Thread(target=inbox.listen, daemon=True).start()
    configure_mlflow()
    # Importing MLflow makes many objects and no garbage: collecting meanwhile takes a quarter of the time.
    gc.disable()
    importlib.import_module(f"{__package__}.run_sync")
    inbox.sending.set()
    syncs: dict[Path, RunSync] = {}
    pause = _PERIOD
    while True:
        last = inbox.over.is_set()
        faults = _send(dict(inbox.folders), syncs)
        if last:
            runner.tell(faults[0] if faults else "")
            os._exit(bool(faults))
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        pause = min(2 * pause, _LONGEST_BACK_OFF) if faults else _PERIOD
        inbox.over.wait(pause)


def _send(folders: dict[Path, Address], syncs: "dict[Path, RunSync]") -> list[str]:
    """One round over every folder. A fault in one does not hold up the others."""
    from .run_sync import RunSync
    from .store import describe

    faults = []
    for path, address in folders.items():
        if path not in syncs or syncs[path].address != address:
            syncs[path] = RunSync(runner.RunFolder(path), address)
        try:
            syncs[path].update()
        except Exception as error:
            faults.append(describe(error))
    return faults


if __name__ == "__main__":
    main()
