"""The uploader: a low-priority process that follows the run folders named on its standard input."""

import gc
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import runner
from runner import provisional

from .destination import Destination, Sync
from .uploader_process import END, PATIENCE

_PERIOD = 3.0
_LONGEST_BACK_OFF = 60.0


class Inbox:
    """What the launching side has said so far."""

    def __init__(self, kind: type[Destination]) -> None:
        self.kind = kind
        self.folders: dict[Path, Destination] = {}
        self.over = threading.Event()
        self.sending = threading.Event()

    def listen(self) -> None:
        for line in sys.stdin.buffer:
            if line == END or not line.endswith(b"\n"):
                break
            folder, fields = json.loads(line)
            self.folders[Path(folder)] = self.kind(**fields)
        else:
            # The launch was killed. Its runs let go of their folders a moment after its end of the pipe.
            deadline = time.monotonic() + 3
            while time.monotonic() < deadline and any(runner.RunFolder(it).alive for it in self.folders):
                time.sleep(0.05)
        self.over.set()
        # A server is not to blame for the time that importing its library takes on a busy machine.
        self.sending.wait()
        time.sleep(PATIENCE + 1 + min((it.background_seconds for it in self.folders.values()), default=0))
        os._exit(1)


def main() -> None:
    # With one core there is no spare one to work on, and whatever this takes is taken from training.
    os.nice(19 if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 else 10)
    # A scheduler signals every process of a job, and this one has yet to record how the job ended.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    inbox = Inbox(provisional.import_object(sys.argv[1]))
    threading.Thread(target=inbox.listen, daemon=True).start()
    # Importing a library makes many objects and no garbage: collecting meanwhile takes a quarter of the time.
    gc.disable()
    inbox.kind.load()
    inbox.sending.set()
    syncs: dict[tuple[Path, Destination], Sync] = {}
    pause = _PERIOD
    while True:
        last = inbox.over.is_set()
        faults = _send(dict(inbox.folders), syncs, last)
        if last:
            runner.tell(faults[0] if faults else "")
            os._exit(bool(faults))
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        pause = min(2 * pause, _LONGEST_BACK_OFF) if faults else _PERIOD
        inbox.over.wait(pause)


def _send(folders: dict[Path, Destination], syncs: dict[tuple[Path, Destination], Sync], last: bool) -> list[str]:
    """One round over every folder. A fault in one does not hold up the others."""
    faults = []
    for path, destination in folders.items():
        if (path, destination) not in syncs:
            syncs[path, destination] = destination.sync(runner.RunFolder(path))
        try:
            syncs[path, destination].update()
            if last:
                syncs[path, destination].close()
        except Exception as error:
            faults.append(destination.describe(error))
    return faults


if __name__ == "__main__":
    main()
