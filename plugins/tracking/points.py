"""The rows of `metrics.jsonl` as MLflow's points, each of them once.

MLflow merges points that are equal in key, step, value and timestamp, so sending a row again is harmless. But a resume
cuts the file back and writes its rows anew, with other timestamps, and MLflow can delete no point.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag

import runner

#: The tag that says how far the file has been sent. Keeping it in MLflow lets one folder feed any number of stores.
CURSOR = "runner.sent"
# A batch holds 1,000 things, and the cursor is one of them.
_BATCH = 999
_ANY_LAUNCH = "*"


def valid_key(key: str) -> str:
    """MLflow takes only some characters, and only what is a tidy relative path."""
    parts = re.sub(r"[^/\w.\- :]", "_", key)[:249].split("/")
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)[:250]


def points_of(row: Mapping[str, Any]) -> Iterator[Metric]:
    """Each stage counts its own steps, so every stage but the main one has its name before its keys."""
    stage = row.get("stage", "train")
    for key, value in row.items():
        if key not in runner.ROW_KEYS and isinstance(value, int | float):
            name = key if stage == "train" or key.startswith(f"{stage}/") else f"{stage}/{key}"
            yield Metric(valid_key(name), float(value), row.get("timestamp", 0), row["step"])


class Points:
    """Sends one folder's rows to one MLflow run."""

    def __init__(self, client: MlflowClient, run: Run, folder: runner.RunFolder) -> None:
        self.client, self.run_id, self.folder = client, run.info.run_id, folder
        self.cursor: str = run.data.tags.get(CURSOR, "")
        #: Points that MLflow has from an earlier launch, and that this launch has yet to write again.
        self.ahead: Counter[tuple[Any, ...]] = Counter()

    def send(self, launch: int, state: str) -> None:
        """`launch` counts the run's resumes."""
        while True:
            offset = self._offset(launch)
            batch, ahead, end = self._next_batch(offset)
            at_rest = end == offset and state not in ("running", "paused")
            # Nothing more is sent for a launch that has ended, so the next one can trust its cursor.
            cursor = f"{end}:{self._digest(end)}:{_ANY_LAUNCH if at_rest else launch}"
            if at_rest and state == "finished":
                ahead.clear()
            # While MLflow is ahead the stored cursor stays stale, so that any other uploader compares too.
            tags = [] if ahead else [RunTag(CURSOR, cursor)]
            if batch or (tags and cursor != self.cursor):
                self.client.log_batch(self.run_id, batch, tags=tags, synchronous=True)
            self.cursor, self.ahead = cursor, ahead
            if end == offset:
                return

    def _offset(self, launch: int) -> int:
        """Where to go on. If the file may have been cut since, start again and skip what MLflow holds."""
        found = re.fullmatch(r"(\d+):(\w+):(.+)", self.cursor)
        if found and found[2] == self._digest(int(found[1])) and found[3] in (str(launch), _ANY_LAUNCH):
            return int(found[1])
        keys = self.client.get_run(self.run_id).data.metrics
        self.ahead = Counter(_place(it) for key in keys for it in self.client.get_metric_history(self.run_id, key))
        return 0

    def _next_batch(self, offset: int) -> tuple[list[Metric], Counter[tuple[Any, ...]], int]:
        batch: list[Metric] = []
        ahead = self.ahead.copy()
        for row, end in self.folder.metrics(offset):
            points = list(points_of(row))
            if batch and len(batch) + len(points) > _BATCH:
                break
            offset = end
            for point in points:
                if ahead[_place(point)]:
                    ahead[_place(point)] -= 1
                else:
                    batch.append(point)
        return batch, +ahead, offset

    def _digest(self, offset: int) -> str:
        """Of the bytes before `offset`. They end in a timestamp, so a row that was written again differs."""
        if not offset or not self.folder.metrics_file.exists():
            return "none"
        with self.folder.metrics_file.open("rb") as file:
            start = file.seek(max(offset - 256, 0))
            return hashlib.sha256(file.read(offset - start)).hexdigest()[:16]


def _place(point: Metric) -> tuple[Any, ...]:
    """Timings differ from launch to launch, so values are not compared. A run that is scored again is the exception."""
    return point.key, point.step, point.value if point.key.startswith("final/") else None
