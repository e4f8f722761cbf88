"""The launching side of the uploader: start it, name the folders to follow, and wait a little for it at the end."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import runner

from .address import Address

#: Seconds that an exit waits for MLflow.
PATIENCE = 9.0
#: The line that tells the uploader that no run will write any more.
END = b"end\n"

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class UploaderProcess:
    """One uploader for any number of runs. Unlike a worker it outlives a killed launch, for long enough to say so."""

    def __init__(self) -> None:
        self.followed: dict[Path, Address] = {}
        # It shares none of our streams: whoever reads those must not be kept waiting for it.
        self.faults = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.uploader"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self.faults,
            bufsize=0,
            env=os.environ | _ONE_THREAD,
            # Its own group keeps Ctrl-C away. Its own session would also undo its low priority.
            process_group=0,
        )

    def follow(self, folder: runner.RunFolder, address: Address) -> None:
        """The folder need not exist yet."""
        if address.note and address not in self.followed.values():
            runner.tell(address.note, "note")
        self.followed[folder.dir] = address
        self._write(json.dumps([str(folder.dir), address.uri, address.artifacts]).encode() + b"\n")

    def close(self) -> None:
        """Let it send what is left, and say how to open MLflow, or what it lacks."""
        self._write(END)
        addresses = dict.fromkeys(self.followed.values())
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=PATIENCE)
        with self.faults:
            self.faults.seek(0)
            fault = self.faults.read().decode(errors="replace").strip().rpartition("\n")[2]
        status = self.process.returncode
        command = shlex.join(["runner", "sync", os.path.relpath(os.path.commonpath(list(self.followed)))])
        if status == 0 or (status is None and all(address.file for address in addresses)):
            for address in addresses:
                if not address.can_be_opened:
                    runner.tell(f"  mlflow  {address} is still being made. To wait for it: {command}")
                else:
                    behind = "\n          The last points are still being written." if status is None else ""
                    runner.tell(f"  mlflow  {address.opener}{behind}")
        else:
            cause = f"It took more than {PATIENCE:g} s." if status is None else fault or "The uploader was killed."
            runner.tell(
                f"MLflow at {', '.join(map(str, addresses))} is not up to date. {cause}\n"
                f"Nothing is lost. To send the rest: {command}",
                "warning",
            )

    def _write(self, line: bytes) -> None:
        assert self.process.stdin is not None
        # An uploader that has died is reported by `close`.
        with contextlib.suppress(OSError):
            self.process.stdin.write(line)
