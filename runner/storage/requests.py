"""Requests to a live run: small files in its folder, so they cross processes, and hosts that share a disk."""

import contextlib
import json
import os
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from runner.core.errors import InputError

FORMAT = 1
Action = Literal["pause", "resume", "stop", "save", "eval"]

#: The `by` of a stop that is meant for every run, so that a sweep starts no more of its jobs either.
STOP_ALL = "a request to stop all"

_FOLDER = "requests"
_STOP_MARK = ".stop-all"
_LOOK_SECONDS = 1.0


@dataclass(frozen=True)
class Request:
    """The run removes the file once it has obeyed. `by` says who asked."""

    file: Path
    action: Action
    by: str

    @property
    def waiting(self) -> bool:
        return self.file.exists()

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)


def leave_request(run_dir: Path, action: Action, by: str) -> Request:
    # Not at the top: it brings NumPy, which would double the time that `runner status` takes to start.
    from runner.storage.archive import write_json

    if action not in get_args(Action):
        raise InputError(f"A run cannot be asked to {action}. Choose from: {', '.join(get_args(Action))}")
    file = run_dir / _FOLDER / f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}.json"
    try:
        file.parent.mkdir(exist_ok=True)
        write_json(file, {"format": FORMAT, "action": action, "by": by}, durable=False)
    except OSError as error:
        raise InputError(f"No request can be left in {run_dir}: {error.strerror}.") from None
    return Request(file, action, by)


def waiting_requests(run_dir: Path) -> list[Request]:
    """Oldest first. A file that is no request of this format is passed over."""
    try:
        names = sorted(name for name in os.listdir(run_dir / _FOLDER) if name.endswith(".json"))
    except OSError:
        return []
    found = []
    for file in (run_dir / _FOLDER / name for name in names):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            fields = json.loads(file.read_bytes())
            if fields["format"] == FORMAT and fields["action"] in get_args(Action):
                found.append(Request(file, fields["action"], str(fields["by"])))
    return found


def mark_stop_all(folder: Path) -> None:
    """For sweeps whose jobs under `folder` are queued, and so hold no folder that a request could be left in."""
    with contextlib.suppress(OSError):
        (folder / _STOP_MARK).write_text(uuid.uuid4().hex)


class StopMarks:
    """Notices `mark_stop_all`. It looks for a mark that has changed, because the clocks of two hosts may differ."""

    def __init__(self) -> None:
        self._marks: dict[Path, bytes] = {}
        self._asked, self._next_look = False, 0.0

    def watch(self, folders: Iterable[Path]) -> None:
        """These, and every folder above them."""
        for lowest in set(folders):
            for folder in {lowest, *lowest.parents} - self._marks.keys():
                self._marks[folder] = _stop_mark(folder)

    @property
    def asked(self) -> bool:
        if not self._asked and time.monotonic() >= self._next_look:
            self._asked = any(_stop_mark(folder) not in (mark, b"") for folder, mark in self._marks.items())
            self._next_look = time.monotonic() + _LOOK_SECONDS
        return self._asked


def _stop_mark(folder: Path) -> bytes:
    with contextlib.suppress(OSError), (folder / _STOP_MARK).open("rb") as file:
        return file.read(64)
    return b""
