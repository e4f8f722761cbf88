"""What a run folder remembers of its W&B run."""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import msgspec

import runner
from runner import provisional
from runner_plugins.tracking.contents import is_timing

#: The characters that W&B refuses in the name of a project.
NOT_IN_NAMES = r"[/\\#?%:]"
_ROW = "row "


class Sent(msgspec.Struct):
    project: str | None = None
    entity: str | None = None
    offline: bool = False
    #: How many W&B runs have been replaced, as they held points that the run no longer has.
    replaced: int = 0
    url: str | None = None
    #: A digest of the folder as it was when W&B had all of it.
    complete: str | None = None

    @classmethod
    def read(cls, folder: runner.RunFolder) -> Self | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((folder.dir / ".wandb.json").read_bytes(), type=cls)
        return None

    def write(self, folder: runner.RunFolder) -> None:
        provisional.write_json(folder.dir / ".wandb.json", msgspec.to_builtins(self), durable=False)


class DivergedError(Exception):
    """W&B holds points that the run does not have, and it can delete none."""


class History:
    """Names each of a W&B run's steps, one a line, so that a row that a resume writes again is not sent again.

    A line is written before its step is sent. W&B says how many steps have arrived, and later lines are dropped.
    """

    def __init__(self, file: Path, arrived: int) -> None:
        entries = file.read_text().split("\n")[:-1][:arrived] if file.exists() else []
        if len(entries) < arrived:
            raise DivergedError
        with provisional.replacing(file, durable=False) as partial:
            partial.write_text("".join(f"{entry}\n" for entry in entries))
        self.file, self.steps = file, arrived
        #: What W&B holds, and the folder has yet to show again. Rows come in order; the rest at any time.
        self._rows = Counter(entry for entry in entries if entry.startswith(_ROW))
        self._others = set(entries) - self._rows.keys()

    @property
    def is_ahead(self) -> bool:
        return bool(self._rows)

    def add_row(self, step: int, values: Mapping[str, float], strict: bool) -> int | None:
        """The W&B step for this row, or None if W&B has it. With `strict`, another row in its place is a fault."""
        compared = {key: 0 if is_timing(key) else value for key, value in values.items()}
        digest = hashlib.sha256(json.dumps([step, compared], sort_keys=True).encode()).hexdigest()[:16]
        # A run that is scored again keeps its earlier scores.
        if any(key.startswith("final/") for key in values):
            return self.add_once(f"final {digest}")
        if (entry := _ROW + digest) in self._rows:
            self._rows[entry] -= 1
            if not self._rows[entry]:
                del self._rows[entry]
            return None
        if strict and self.is_ahead:
            raise DivergedError
        return self._add(entry)

    def add_once(self, entry: str) -> int | None:
        if entry in self._others:
            return None
        self._others.add(entry)
        return self._add(entry)

    def _add(self, entry: str) -> int:
        with self.file.open("a") as file:
            file.write(f"{entry}\n")
        self.steps += 1
        return self.steps - 1
