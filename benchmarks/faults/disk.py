"""A small disk that can be filled."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Self

_UNSHARE = ("unshare", "--map-root-user", "--mount")
_INSIDE = "RUNNER_FAULTS_OWN_MOUNTS"


def own_mounts() -> bool:
    """Start this program again with mounts of its own, which nobody else sees. False if the system forbids that."""
    if _INSIDE in os.environ:
        return True
    trial = [*_UNSHARE, "mount", "-t", "tmpfs", "trial", str(Path(__file__).parent)]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        return False
    os.execvpe("unshare", [*_UNSHARE, *sys.orig_argv], os.environ | {_INSIDE: "1"})


class Disk:
    """A tmpfs, or where none can be mounted, a plain folder and a limit on the size of one process's files."""

    def __init__(self, path: Path, mounted: bool) -> None:
        self.path, self.mounted, self.ballast = path, mounted, path / "ballast"

    def __enter__(self) -> Self:
        self.path.mkdir()
        if self.mounted:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "disk", self.path], check=True)
        return self

    def __exit__(self, *error: object) -> None:
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)

    def __str__(self) -> str:
        return "a tmpfs with no space left" if self.mounted else "a limit on the size of files"

    def fill(self, pid: int, room: int) -> None:
        """Leave the process `room` bytes."""
        if not self.mounted:
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (room, room))
        elif (excess := shutil.disk_usage(self.path).free - room) > 0:
            with self.ballast.open("ab") as file, contextlib.suppress(OSError):
                os.posix_fallocate(file.fileno(), file.tell(), excess)

    def make_room(self) -> None:
        self.ballast.unlink(missing_ok=True)
