"""Whether a process holds a run folder: a lock tells on this host, and a heartbeat tells other hosts."""

import contextlib
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

LOCK = ".lock"
HEARTBEAT = ".heartbeat"
BEAT_SECONDS = 5.0
#: A heartbeat this old is a dead run's. A shared disk may cache times for a minute, and clocks differ.
STALE_SECONDS = 90.0


def is_locked(folder: Path) -> bool:
    """Looks without writing, so that it works on someone else's runs too."""
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def beating_host(folder: Path) -> str | None:
    """The other host that holds the folder, if one does. Many shared disks do not carry locks between hosts."""
    try:
        with (folder / HEARTBEAT).open("rb") as file:
            age, host = time.time() - os.fstat(file.fileno()).st_mtime, file.read(256).decode(errors="replace")
    except OSError:
        return None
    return host if age < STALE_SECONDS and host not in ("", socket.gethostname()) else None


@contextlib.contextmanager
def beating(folder: Path) -> Iterator[None]:
    """A thread beats, because one advance, an evaluation or a pause may outlast a heartbeat."""
    file, done = folder / HEARTBEAT, threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(file)

    with contextlib.suppress(OSError):
        file.write_text(socket.gethostname())
    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield
    finally:
        done.set()
        with contextlib.suppress(OSError):
            file.unlink()
