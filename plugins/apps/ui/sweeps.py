"""A sweep or a search that the page has started. It is a study, with its command and output in `STUDY/.sweep`."""

import contextlib
import datetime
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from runner import InputError, provisional
from runner_plugins.tuning.stored import read_search

from . import sweep_process
from .root import Root, is_among
from .sweep_process import BEGUN, BUSY, LOCK, PAUSE, STATUS
from .words import tail

_FOLDER = ".sweep"
_BAD_INPUT = 2
#: The exit statuses of a command that was told to end.
_ENDED = {status for number in (signal.SIGINT, signal.SIGTERM) for status in (128 + number, -number)}


class Sweep:
    """Pausing ends its command, whose runs save first. Resuming runs the same command again."""

    def __init__(self, root: Root, study: str) -> None:
        self.root, self.study, self.dir = root, study, root.place(study) / _FOLDER
        if not all(map(root.holds, (self.dir, *self.dir.glob("*")))):
            raise InputError(f"{study} holds a link that leads out of {root.shown}, so it is not shown.")

    @classmethod
    def under(cls, root: Root) -> list["Sweep"]:
        """The newest first."""
        found = []
        for file in root.dir.glob(f"*/{_FOLDER}/command.json"):
            with contextlib.suppress(InputError, OSError):
                found.append((file.stat().st_mtime, cls(root, file.parts[-3])))
        return [sweep for _, sweep in sorted(found, key=lambda it: -it[0]) if sweep.record]

    @property
    def record(self) -> dict[str, Any]:
        """Its words, where and when they were given, and a sweep's runs. Empty if there is none that can be read."""
        try:
            stored = json.loads((self.dir / "command.json").read_bytes())
            return {
                key: kind(stored[key]) for key, kind in {"words": list, "runs": list, "cwd": str, "now": str}.items()
            }
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    @property
    def alive(self) -> bool:
        return provisional.is_locked(self.dir / LOCK)

    @property
    def output(self) -> str:
        return tail(self.dir / "output.log", 6000)

    @property
    def refusal(self) -> str:
        """The error, if the command ended over bad input."""
        message = f"\n{self.output}".rpartition("\nerror: ")[2].replace("\n       ", "\n")
        return message if not self.alive and self._status() == _BAD_INPUT else ""

    def summary(self, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """`rows` are those of the root's runs."""
        record = self.record
        is_search, planned = record["words"][:1] == ["tune"], set(record["runs"])
        own = [it for it in rows if (it["name"] in planned if planned else is_among(it["name"], {self.study}))]
        counts = Counter(it["state"] for it in own) + Counter(waiting=len(planned) - len(own))
        whole = self._has_winner() if is_search else counts.keys() <= {"finished"}
        return {
            "study": self.study,
            "kind": "search" if is_search else "sweep",
            "command": shlex.join(["runner", *map(str, record["words"])]),
            "state": self._state(whole),
            "counts": dict(counts),
            "progress": sum(it["progress"] for it in own) / len(planned) if planned else None,
        }

    def start(self, words: Sequence[str], runs: Sequence[str]) -> None:
        """`runs` are the names of its runs, where those are known beforehand."""
        if any(provisional.redact(word) != word for word in words):
            raise InputError("A sweep's settings are stored, so they take no secret. Give it as ${oc.env:NAME_TOKEN}")
        now = datetime.datetime.now().isoformat()
        self._spawn({"words": list(words), "runs": list(runs), "cwd": os.getcwd(), "now": now}, again=False)

    def pause(self) -> None:
        (self.dir / PAUSE).touch()

    def resume(self) -> None:
        self._spawn(self.record, again=True)

    def forget(self) -> None:
        """Its runs stay."""
        shutil.rmtree(self.dir)
        with contextlib.suppress(OSError):
            self.dir.parent.rmdir()

    def _spawn(self, record: dict[str, Any], again: bool) -> None:
        """The process has a session of its own, so it outlives the server."""
        words = [it for it in record["words"] if not (again and it.startswith("fresh="))]
        self.dir.mkdir(parents=True, exist_ok=True)
        answer = BUSY if self.alive else self._hand_over(record, [*words, f"--now={record['now']}"])
        if answer == BUSY:
            raise InputError(f"The study {self.study} has a sweep that is running. Pause it, or choose another study.")
        if answer != BEGUN:
            raise InputError(f"The sweep could not begin.\n{self.output[-500:]}")

    def _hand_over(self, record: dict[str, Any], words: Sequence[str]) -> bytes:
        """Returns once the process has the lock, so that a sweep is alive from then until it ends."""
        with (self.dir / "output.log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", sweep_process.__file__, self.dir, *words],
                cwd=record["cwd"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(json.dumps({"format": provisional.FORMAT, **record}).encode())
        with process.stdout:
            return process.stdout.read()

    def _state(self, whole: bool) -> str:
        if self.alive:
            return "pausing" if (self.dir / PAUSE).exists() else "running"
        status = self._status()
        if status == 0 and whole:
            return "finished"
        return "paused" if not status or status in _ENDED else "failed"

    def _status(self) -> int | None:
        try:
            return int((self.dir / STATUS).read_text())
        except (OSError, ValueError):
            return None

    def _has_winner(self) -> bool:
        try:
            return "winner" in (read_search(self.dir.parent) or {})
        except InputError:
            return False
