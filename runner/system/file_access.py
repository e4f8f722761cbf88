"""Seeing which files the user's code reads, writes and runs, through Python's audit events.

The hook is added only once there is such code, so built-in envs and parts never pay for it. Every process of a launch
appends what it sees to one log, which it finds through its environment.
"""

import contextlib
import functools
import glob
import json
import os
import struct
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple, Self

from runner.system.digests import ABSENT, UNKNOWN, file_digest, is_installed, stamp

OWN_PACKAGES = ("runner", "runner_plugins")

_LOG = "RUNNER_INPUTS_LOG"
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/run/", "/usr/lib/", "/usr/share/")
#: Files that are not the code's data: source for tracebacks, the search for modules, and the calls of callbacks.
_NOT_DATA = ("linecache", "importlib.metadata", "importlib_metadata", "zipimport", "pluggy", "runner.training.events")
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")
_POLICY_READERS = ("runner.storage.", "runner.training.policy")
#: A larger file is hashed by the launch alone, and not by each worker that opens it.
_HASHED_AT_ONCE = 1 << 20

#: `update` is a file that is open for reading and writing: an input, unless it then changes.
#: `loaded` is code that Runner itself ran, which may be a callback's. It can only contradict a known input.
#: `start` is another program or native code, whose own reads and writes are not seen.
Kind = Literal["read", "update", "write", "list", "code", "loaded", "start"]


class Access(NamedTuple):
    kind: Kind
    #: Absolute. For `list`, a pattern.
    path: str
    #: Whether it was named from the working folder.
    relative: bool = False
    #: The file of the user's that asked for it.
    by: str = ""
    stamp: str = ""
    digest: str = ""

    @classmethod
    def of(cls, kind: Kind, path: str, by: str = "") -> Self:
        access = cls(kind, os.path.abspath(path), not os.path.isabs(path), by)
        if kind in ("write", "list", "start"):
            return access
        now = stamp(access.path)
        at_once = now == ABSENT or int(now.split()[0]) <= _HASHED_AT_ONCE
        return access._replace(stamp=now, digest=file_digest(access.path) if at_once else "")

    def contents(self) -> str:
        """The digest that the file had when it was opened."""
        return self.digest or (file_digest(self.path) if stamp(self.path) == self.stamp else UNKNOWN)


#: By file, what was read or run as it was imported, and code that it ran since. A second import shows none of that.
remembered: defaultdict[str, dict[tuple[Kind, str], Access]] = defaultdict(dict)
#: The digest that each of the user's modules had when it last ran.
_executed: dict[str, str] = {}
#: Installed packages that hold the run's env or parts. They are watched as the user's files are.
_packages: set[str] = set()
_logged: set[tuple[str, Kind, str, str]] = set()
_thread = threading.local()


def in_launch() -> bool:
    return _LOG in os.environ


@functools.cache
def begin() -> None:
    """Watch from now on. Python cannot remove an audit hook."""
    _packages.update(json.loads(os.environ.get(_LOG, "[null]"))[1:])
    sys.addaudithook(_audit_hook)


@contextlib.contextmanager
def logging(packages: Iterable[str]) -> Iterator[Callable[[], list[Access]]]:
    """Gives a function that returns what this process and its children have done since its last call."""
    begin()
    _packages.update(packages)
    outer = os.environ.get(_LOG)
    with tempfile.NamedTemporaryFile(prefix="runner-inputs-") as log:
        unfinished = b""

        def new_accesses() -> list[Access]:
            nonlocal unfinished
            *lines, unfinished = (unfinished + log.read()).split(b"\n")
            return [Access(*json.loads(line)) for line in lines]

        os.environ[_LOG] = json.dumps([log.name, *_packages])
        try:
            yield new_accesses
        finally:
            os.environ.pop(_LOG, None)
            os.environ.update({_LOG: outer} if outer else {})
            _logged.clear()


def log_anew() -> None:
    """An access is logged once. From now on, those so far are logged once more."""
    _logged.clear()


def as_imported(files: Iterable[Path]) -> list[Access]:
    """Those of these modules that this process already holds, as they were then. A notebook may hold an old one."""
    wanted, found = set(map(str, files)), []
    for module in list(sys.modules.values()):
        facts = getattr(module, "__dict__", {})
        if isinstance(file := facts.get("__file__"), str) and file in wanted:
            access = Access.of("code", file)
            edited = file not in _executed and _differs_from_bytecode(file, facts.get("__cached__"))
            found.append(access._replace(digest=UNKNOWN if edited else _executed.get(file, access.digest)))
    return found


def _differs_from_bytecode(file: str, cached: str | None) -> bool:
    """An import leaves its source's time and size in the bytecode's header (PEP 552)."""
    if not cached or sys.dont_write_bytecode or not os.access(cached, os.W_OK):
        return False
    with contextlib.suppress(OSError, struct.error), open(cached, "rb") as opened:
        flags, seconds, size = struct.unpack("<4xIII", opened.read(16))
        return not flags and (seconds, size) != (int(os.path.getmtime(file)), os.path.getsize(file))
    return False


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    before, _thread.busy = getattr(_thread, "busy", False), True
    try:
        yield
    finally:
        _thread.busy = before


_STARTED: list[tuple[Kind, Any]] = [("start", "a program")]


def _opened(path: Any, _mode: Any, flags: int) -> list[tuple[Kind, Any]]:
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL):
        return [("write", path)]
    return [("update" if flags & os.O_RDWR else "read", path)]


def _listed(folder: Any) -> list[tuple[Kind, Any]]:
    return [] if isinstance(folder, int) else [("list", os.path.join(glob.escape(os.fsdecode(folder or ".")), "*"))]


def _started(program: Any, words: Any, *_: Any) -> list[tuple[Kind, Any]]:
    given = [program, *(words if isinstance(words, list | tuple) else ())]
    return [*_STARTED, *(("update", it) for it in given if it and os.path.isfile(it))]


def _connected(database: Any) -> list[tuple[Kind, Any]]:
    return [("update", os.fsdecode(database).removeprefix("file:").partition("?")[0])]


_EVENTS: dict[str, Callable[..., Sequence[tuple[Kind, Any]]]] = {
    "open": _opened,
    "exec": lambda code: [("code", code.co_filename)] if code.co_filename.endswith(".py") else [],
    "import": lambda _name, extension, *_: [("code", extension)] if extension else [],
    "os.system": lambda _: _STARTED,
    "socket.connect": lambda *_: _STARTED,
    "ctypes.dlopen": lambda name: [*_STARTED, ("read", name)] if name and os.path.isfile(name) else _STARTED,
    "sqlite3.connect": _connected,
    "subprocess.Popen": _started,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "glob.glob/2": lambda pattern, _deep, root, _descriptor: [("list", os.path.join(root or pattern[:0], pattern))],
    "pathlib.Path.glob": lambda folder, pattern: [("list", os.path.join(glob.escape(str(folder)), pattern))],
    "pathlib.Path.rglob": lambda folder, pattern: [("list", os.path.join(glob.escape(str(folder)), "**", pattern))],
    "os.rename": lambda source, target, *_: [("write", source), ("write", target)],
    "os.remove": lambda path, *_: [("write", path)],
    "os.mkdir": lambda path, *_: [] if os.path.exists(path) else [("write", path)],
}


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or getattr(_thread, "busy", False):
        return
    # What this raised would come out of the user's own call, which must fail or succeed as it would unwatched.
    with unwatched(), contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        for kind, given in _EVENTS[event](*arguments):
            path = os.fsdecode(given)
            if not (path.startswith(_SYSTEM) or "__pycache__" in path or _is_library(path)):
                _log_access(kind, path, event, sys._getframe(1))


def _log_access(kind: Kind, path: str, event: str, frame: FrameType) -> None:
    if event == "exec":
        _executed[os.path.abspath(path)] = file_digest(os.path.abspath(path))
    if not (callers := _callers(kind, path, event, frame)):
        if event != "exec":
            return
        kind = "loaded"
    log = json.loads(os.environ[_LOG])[0] if in_launch() else ""
    importing = [file for file, at_import in callers if at_import or kind == "code"]
    whole = os.path.abspath(path)
    key = (log, kind, whole, stamp(whole) if kind in ("read", "loaded") else "")
    if (not importing and (not log or key in _logged)) or (kind == "read" and os.path.isdir(path)):
        return
    access = Access.of(kind, path, callers[-1][0] if callers else "")
    for file in importing:
        remembered[file][kind, whole] = access
    if log:
        _logged.add(key)
        # Never created here: a worker on another host has the name, and no reader.
        with open(os.open(log, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file_of_log:
            file_of_log.write(json.dumps(access).encode() + b"\n")


def _callers(kind: Kind, path: str, event: str, frame: FrameType | None) -> list[tuple[str, bool]]:
    """The user's files between this call and Runner, innermost first, each with whether it is being imported."""
    found: list[tuple[str, bool]] = []
    pooled = False
    while frame is not None:
        module, file = str(frame.f_globals.get("__name__")), frame.f_globals.get("__file__")
        package, function = module.partition(".")[0], frame.f_code.co_name
        if kind != "write" and (module.startswith(_NOT_DATA) or function == "make_callback"):
            return []
        if package in OWN_PACKAGES:
            # The user's code may load a policy, such as an opponent's.
            if found or not (path.endswith(".safetensors") and module.startswith(_POLICY_READERS)):
                break
        elif package in _packages or (not _is_library(file) if isinstance(file, str) else module == "__main__"):
            found.append((file or module, function == "<module>" and module != "__main__"))
        elif not found and kind != "write" and _is_incidental(module, function, path, event):
            return []
        pooled, frame = pooled or module in _POOLS, frame.f_back
    # A pool's thread may run a library's function for the user's code, as in `pool.map(np.load, files)`.
    return found or ([("", False)] if frame is None and pooled and in_launch() and kind != "code" else [])


def _is_incidental(module: str, function: str, path: str, event: str) -> bool:
    """Whether a library is setting itself up, Python is finding a module, or a pattern is being matched."""
    lists = event in ("os.listdir", "os.scandir")
    if module.startswith(("importlib._bootstrap", "_frozen_importlib")):
        return lists or (event == "open" and path.endswith((".py", ".pyc")))
    return function == "<module>" or (
        lists and (module == "glob" or function in ("_select_from", "_iterate_directories"))
    )


@functools.lru_cache(4096)
def _is_library(file: str) -> bool:
    return is_installed(Path(os.path.realpath(file)))
