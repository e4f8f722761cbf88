"""A process on a shared disk whose `flock` is missing (FLOCK=ERRNO), or reaches no other host (FLOCK=local)."""

import errno
import fcntl
import os
import socket
import sys
import time
from pathlib import Path

from runner.system import locks


def mount(flock, host=None, patch=setattr):
    def refuse(*_):
        if flock != "local":
            raise OSError(getattr(errno, flock), "no flock here")

    patch(fcntl, "flock", refuse)
    if host:
        patch(socket, "gethostname", lambda: host)


def hold(folder):
    """Write a file for each line that comes in."""
    from runner.storage.archive import write_json
    from runner.storage.folder import RunFolder

    with RunFolder(folder).locked():
        print(flush=True)
        for line in sys.stdin:
            write_json(Path(folder, line.strip()), {})


def contend(rounds):
    """Count up under the lock, and leave it as a process on a host that has died would."""
    print(flush=True)
    sys.stdin.readline()
    for _ in range(int(rounds)):
        with locks.locked(Path("count.lock")):
            count = int(Path("count").read_text())
            time.sleep(0.002)
            Path("count").write_text(str(count + 1))
            Path("dead").write_text("a host that has died")
            os.utime("dead", (0, 0))
            locks._holds.pop().done.set()
            os.replace("dead", "count.heartbeat")


def command(*words):
    from runner.cli.main import run_command

    sys.exit(run_command(words))


if __name__ == "__main__":
    mount(os.environ["FLOCK"], os.environ.get("HOST"))
    globals()[sys.argv[1]](*sys.argv[2:])
