"""`metrics.jsonl`: one object a line, appended as the run goes and cut back to its checkpoint on resume."""

import functools
import itertools
import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from runner.core.errors import RunError, tell
from runner.storage.shapes import Count
from runner.system.locks import confirm_locks

#: The keys of a row that say where it stands. Every other key is a metric.
ROW_KEYS = ("step", "stage", "seconds", "timestamp")
#: In a row whose `episode/` metrics are means, the number of episodes. Without it, a row is one episode.
COUNT = "episode/count"
_NUMBERS = dict[str, float]


class _Place(msgspec.Struct):
    step: Count
    timestamp: Count = 0
    stage: str = ""


def weight_of(row: Mapping[str, Any], key: str) -> float:
    """How many values the row's metric `key` is the mean of, for a mean over rows."""
    return float(row.get(count_key(key), row.get(COUNT, 1))) if "episode/" in key else 1.0


def count_key(key: str) -> str:
    """In a row of means, the number of episodes that have the metric `key`, if not all do."""
    return f"{key}/count"


def as_float(metric: Any) -> float:
    """A metric as a number. Torch warns if a tensor is read while it has gradients."""
    return float(metric.detach() if hasattr(metric, "detach") else metric)


class MetricsWriter:
    """Appends rows, each with a timestamp in milliseconds that is distinct among the rows of its step."""

    def __init__(self, path: Path, keep_bytes: int = 0) -> None:
        self._file = path.open("ab+")
        self._file.seek(max(0, keep_bytes - 1))
        #: False if the file had lost rows that the checkpoint counts on, so that no line ends where it says.
        self.whole = not keep_bytes or self._file.read(1) == b"\n"
        self._file.truncate(keep_bytes if self.whole else _end_of_last_line(path, keep_bytes))
        self._file.seek(0, os.SEEK_END)
        #: The present millisecond, and for each step the last timestamp given, unless that is in the past.
        self._now = 0
        self._given: dict[int, int] = {}

    def write(self, step: int, stage: str, seconds: float, values: Mapping[str, float]) -> None:
        if not values.keys().isdisjoint(ROW_KEYS):
            name = next(key for key in ROW_KEYS if key in values)
            raise RunError(f"A metric cannot be named {name}: each row has its own. Give it a prefix, as in my/{name}.")
        timestamp = self._given[step] = self._next_timestamp(step)
        # A reader takes a row with anything but numbers, such as `true`, for a damaged one.
        numbers = ((key, it if type(it) in (int, float) else as_float(it)) for key, it in values.items())
        finite = {key: it for key, it in numbers if math.isfinite(it)}
        row = {"step": step, **finite, "stage": stage, "seconds": round(seconds, 3), "timestamp": timestamp}
        confirm_locks()
        self._file.write(json.dumps(row).encode() + b"\n")

    def write_many(self, steps: Any, stage: str, seconds: float, columns: Mapping[str, Any]) -> None:
        """A row for each of `steps`, which do not fall. They and the columns are NumPy arrays."""
        values = [column.tolist() for column in columns.values()]
        if not math.isfinite(sum(map(sum, values))):
            for step, *row in zip(steps.tolist(), *values, strict=True):
                self.write(step, stage, seconds, dict(zip(columns, row, strict=True)))
            return
        timestamps = steps.argsort(kind="stable") - steps.searchsorted(steps) + self._next_timestamp(int(steps[0]))
        self._given[int(steps[-1])] = int(timestamps[-1])
        fields = "".join(f"{_quoted(key)}: %r, " for key in columns)
        line = f'{{"step": %d, {fields}"stage": {_quoted(stage)}, "seconds": {round(seconds, 3)}, "timestamp": %d}}\n'
        rows = zip(steps.tolist(), *values, timestamps.tolist(), strict=True)
        confirm_locks()
        self._file.write("".join(map(line.__mod__, rows)).encode())

    def _next_timestamp(self, step: int) -> int:
        if (now := time.time_ns() // 1_000_000) > self._now:
            self._now, self._given = now, {it: given for it, given in self._given.items() if given >= now}
        return max(self._now, self._given.get(step, 0) + 1)

    def flush(self, durable: bool = False) -> int:
        """Make the rows visible to readers, and return the file's size."""
        confirm_locks()
        self._file.flush()
        if durable:
            os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()


def _quoted(text: str) -> str:
    """As JSON, in a template for the `%` operator."""
    return json.dumps(text).replace("%", "%%")


def read_metrics(path: Path, offset: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each whole row from byte `offset` on, with the offset after it. Damaged lines are passed over."""
    if not path.exists():
        return
    # Once a resume has cut the file back, a reader's offset may lie in the middle of a sound line.
    is_cut = offset > 0
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):
                return
            offset += len(line)
            try:
                row = msgspec.json.decode(line)
                msgspec.convert(row, _Place)
                msgspec.convert(row | {"stage": 0}, _NUMBERS)
            except (msgspec.DecodeError, ValueError, RecursionError):
                if not is_cut:
                    warn_of_gaps(path.absolute())
            else:
                yield row, offset
            is_cut = False


def reaches(path: Path, size: int) -> bool:
    """Whether the file's whole lines take up at least `size` bytes."""
    if not (size and path.exists()):
        return not size
    with path.open("rb") as file:
        file.seek(min(size - 1, path.stat().st_size))
        return file.readline().endswith(b"\n")


@functools.cache
def warn_of_gaps(path: Path) -> None:
    tell(f"{path} has damaged lines, or has lost some. They are left out of its curves.", "warning")


def _end_of_last_line(path: Path, limit: int) -> int:
    with path.open("rb") as file:
        ends = itertools.accumulate(len(line) for line in file if line.endswith(b"\n"))
        return max((end for end in ends if end <= limit), default=0)
