"""A lock between processes that holds on any shared disk, and that a dead process does not keep.

`flock` is missing on some disks, and reaches only its own host on others. So a holder also keeps touching a heartbeat
file, which only one can create. On its own host its death is seen at once, and elsewhere by that file's age.
"""

import contextlib
import errno
import fcntl
import functools
import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

BEAT_SECONDS = 5.0
#: A heartbeat this old is a dead process's. A shared disk may cache times for a minute.
STALE_SECONDS = 90.0
#: The token of a heartbeat that cannot be read now, which may be anyone's.
_UNREAD = "?"
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class LockHeldError(Exception):
    """Another process holds the lock. `host` is where, if that is not here."""

    def __init__(self, host: str = "") -> None:
        super().__init__(host)
        self.host = host


class _Beat(NamedTuple):
    """A heartbeat file's lines, and its time. Runner 0.1 wrote only the first."""

    time: float
    host: str = ""
    #: Tells apart two machines of one name, and one machine from what it was before it started again.
    boot: str = ""
    #: The holder's process, if it has no `flock`.
    process: str = ""
    token: str = ""


@contextlib.contextmanager
def locked(file: Path, timeout: float = math.inf) -> Iterator[None]:
    """Hold the lock `NAME.lock`, or raise a LockHeldError once `timeout` seconds have passed."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while True:
        try:
            hold = _Hold(file.absolute())
            break
        except LockHeldError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(pause := min(2 * pause, 0.2))
    with contextlib.closing(hold):
        yield


def is_locked(file: Path) -> bool:
    """Looks without writing, so that it works on someone else's files too."""
    has_flock = True
    try:
        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        has_flock = error.errno not in _NO_FLOCK
    beat = _read(_heartbeat_of(file))
    return beat is not None and _lives(beat, time.time(), has_flock)


def confirm_locks() -> None:
    """Call it before a write. A process that was long suspended may have been taken for dead, and ends here."""
    for hold in tuple(_holds):
        if time.time() - hold.confirmed > 3 * BEAT_SECONDS:
            hold.beat()


class _Hold:
    def __init__(self, file: Path) -> None:
        self.heartbeat, self.descriptor = _heartbeat_of(file), os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        self.done, self.beating = threading.Event(), threading.RLock()
        try:
            has_flock = _flock(self.descriptor)
            self.own = _Beat(0, socket.gethostname(), _boot(), "" if has_flock else _process(), os.urandom(8).hex())
            try:
                _take(self.heartbeat, self.own)
            except OSError as error:
                # Runs must be deletable from a full disk.
                if not (has_flock and error.errno in (errno.ENOSPC, errno.EDQUOT)):
                    raise
                self.done.set()
        except BaseException:
            os.close(self.descriptor)
            raise
        self.confirmed = time.time()
        _holds.add(self)
        # A thread, because one advance, an evaluation or a pause may outlast a heartbeat.
        threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True).start()

    def beat(self) -> None:
        with self.beating:
            if self.done.is_set():
                return
            now, found = time.time(), _read(self.heartbeat)
            if found and found.token == _UNREAD:
                return
            # Whoever took over may have finished too. Otherwise a missing file was moved or deleted with its folder.
            taken = now - self.confirmed > STALE_SECONDS if found is None else found.token != self.own.token
            if taken:
                message = f"error: Another process has taken over {self.heartbeat.parent}. This one writes no more.\n"
                with contextlib.suppress(OSError):
                    os.write(2, os.fsencode(message))
                # Unwinding would write a record, and flush files.
                os._exit(1)
            with contextlib.suppress(OSError):
                _create(self.heartbeat, self.own) if found is None else os.utime(self.heartbeat)
            self.confirmed = now

    def close(self) -> None:
        if self not in _holds:
            return
        with self.beating:
            self.done.set()
        _holds.discard(self)
        with contextlib.suppress(OSError):
            if (found := _read(self.heartbeat)) and found.token == self.own.token:
                self.heartbeat.unlink()
        os.close(self.descriptor)

    def _keep_beating(self) -> None:
        while not self.done.wait(BEAT_SECONDS):
            self.beat()


_holds: set[_Hold] = set()


def _disown() -> None:
    """A forked child would keep its parent's `flock` after the parent has died."""
    while _holds:
        os.close(_holds.pop().descriptor)


os.register_at_fork(after_in_child=_disown)


def _flock(descriptor: int) -> bool:
    """False if the disk has none."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LockHeldError from None
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return False
    return True


def _take(heartbeat: Path, own: _Beat) -> None:
    """Create it, in place of a dead process's if need be."""
    while True:
        with contextlib.suppress(FileExistsError):
            return _create(heartbeat, own)
        _refuse_if_alive(heartbeat, time.time(), own)
        # Of two that find it dead, the slower must not remove the one that the faster has made since.
        turn = heartbeat.with_name(f"{heartbeat.name}.next")
        _take(turn, own._replace(process=_process()))
        try:
            # The time of a new file is the disk's, however wrong this host's clock is.
            if _refuse_if_alive(heartbeat, turn.stat().st_mtime, own):
                heartbeat.unlink(missing_ok=True)
        finally:
            turn.unlink(missing_ok=True)


def _refuse_if_alive(heartbeat: Path, now: float, own: _Beat) -> bool:
    """Returns whether there is a dead one."""
    if (found := _read(heartbeat)) and _lives(found, now, has_flock=not own.process):
        raise LockHeldError("" if _is_here(found) else found.host)
    return found is not None


def _create(heartbeat: Path, own: _Beat) -> None:
    descriptor = os.open(heartbeat, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write("\n".join(own[1:]))
    except OSError:
        heartbeat.unlink(missing_ok=True)
        raise


def _read(heartbeat: Path) -> _Beat | None:
    """Opening a file makes NFS ask its server for the time, which `stat` alone does not."""
    try:
        with heartbeat.open("rb") as file:
            lines = file.read(1024).decode(errors="replace").split("\n")
            return _Beat(os.fstat(file.fileno()).st_mtime, *lines[:4])
    except OSError as error:
        with contextlib.suppress(OSError):
            return _Beat(heartbeat.lstat().st_mtime, "another host", token=_UNREAD)
        gone = isinstance(error, FileNotFoundError | NotADirectoryError)
        return None if gone else _Beat(0, "another host", token=_UNREAD)


def _lives(beat: _Beat, now: float, has_flock: bool) -> bool:
    """`has_flock` if the caller got that, which shows the death of a holder here that names no process."""
    if not beat.host:
        # It is about to be written.
        return now - beat.time < 2 * BEAT_SECONDS
    if _is_here(beat) and (_has_ended(beat.process) if beat.process else has_flock):
        return False
    return now - beat.time < STALE_SECONDS


def _is_here(beat: _Beat) -> bool:
    return beat.host == socket.gethostname() and beat.boot in ("", _boot())


def _heartbeat_of(file: Path) -> Path:
    return file.with_name(f"{file.name.removesuffix('.lock')}.heartbeat")


@functools.cache
def _boot() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def _process(pid: int | None = None) -> str:
    """Its namespace, its number and the time at which it began, since numbers are used again. `?` without /proc."""
    pid = pid or os.getpid()
    with contextlib.suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return f"{os.readlink('/proc/self/ns/pid')} {pid} {'ended' if state in 'ZX' else fields[18]}"
    return "?"


def _has_ended(process: str) -> bool:
    """False if that cannot be seen from here, as from another container."""
    namespace, pid, *_ = (*process.split(), "")
    if not pid.isdecimal() or namespace != _process().split()[0]:
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _process(int(pid)) not in ("?", process)
