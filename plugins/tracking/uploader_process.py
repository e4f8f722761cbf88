"""The launching side of the uploader: start it, name the folders to follow, and wait a little for it at the end."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path

import runner
from runner import provisional

from .destination import Destination, common_folder

#: Seconds that an exit waits for all of its trackers together.
PATIENCE = 9.0
#: The line that tells the uploader that no run will write any more.
END = b"end\n"

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_open: "weakref.WeakSet[UploaderProcess]" = weakref.WeakSet()


class UploaderProcess:
    """One tracker's uploader, for any number of runs. It outlives a killed launch, for long enough to say so."""

    def __init__(self, kind: type[Destination]) -> None:
        self.followed: dict[Path, Destination] = {}
        self._deadline: float | None = None
        # It shares none of our streams: whoever reads those must not be kept waiting for it, and it cannot prompt.
        self.faults = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.uploader", f"{kind.__module__}:{kind.__name__}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self.faults,
            bufsize=0,
            # A tracker may keep settings in the folder where the command was given, as `wandb offline` does.
            cwd=os.environ.get(provisional.START_DIR),
            env=os.environ | _ONE_THREAD,
            # Its own group keeps Ctrl-C away. Its own session would also undo its low priority.
            process_group=0,
        )
        _open.add(self)

    def follow(self, folder: runner.RunFolder, destination: Destination) -> None:
        """The folder need not exist yet."""
        if destination.note and destination not in self.followed.values():
            runner.tell(destination.note, "note")
        self.followed[folder.dir] = destination
        self._write(json.dumps([str(folder.dir), vars(destination)]).encode() + b"\n")

    def close(self) -> None:
        """Let it send what is left, and say how to open the tracker, or what that lacks."""
        for other in list(_open):
            if other.followed.keys() & self.followed.keys():
                other._end()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=max(self._end() - time.monotonic(), 0.05))
        _open.discard(self)
        with self.faults:
            self.faults.seek(0)
            fault = self.faults.read().decode(errors="replace").strip().rpartition("\n")[2]
        status, destinations = self.process.returncode, dict.fromkeys(self.followed.values())
        command = f"runner sync {common_folder(self.followed)}"
        if status == 0 or (status is None and all(it.background_seconds for it in destinations)):
            for destination in destinations:
                lead = f"  {destination.callback:6}  "
                opener = destination.how_to_open([path for path, it in self.followed.items() if it == destination])
                if opener is None:
                    runner.tell(f"{lead}It is still being written. To wait for it: {command}")
                else:
                    behind = f"\n{' ' * len(lead)}The last points are still being written." if status is None else ""
                    runner.tell(lead + opener + behind)
        else:
            cause = f"It took more than {PATIENCE:g} s." if status is None else fault or "The uploader was killed."
            runner.tell(
                f"{', '.join(dict.fromkeys(it.title for it in destinations))} is not up to date. {cause}\n"
                f"Nothing is lost. To send the rest: {command}",
                "warning",
            )

    def _end(self) -> float:
        """Returns until when it is waited for. The uploaders of one launch end together, and share the wait."""
        if self._deadline is None:
            self._deadline = time.monotonic() + PATIENCE
            self._write(END)
        return self._deadline

    def _write(self, line: bytes) -> None:
        assert self.process.stdin is not None
        # An uploader that has died is reported by `close`.
        with contextlib.suppress(OSError):
            self.process.stdin.write(line)
