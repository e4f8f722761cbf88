"""The rows of `metrics.jsonl` as MLflow's points, each of them once.

MLflow merges points that are equal in key, step, value and timestamp, so sending a row again is harmless. But a resume
cuts the file back and writes its rows anew, with other timestamps, and MLflow can delete no point.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag

import runner
from runner_plugins.tracking.contents import digest_before, is_timing, values_of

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
    for key, value in values_of(row).items():
        yield Metric(valid_key(key), value, row.get("timestamp", 0), row["step"])


class DivergedError(Exception):
    """MLflow holds points from a launch that was cut back, and the run has gone another way since."""


class Points:
    """Sends one folder's rows to one MLflow run."""

    def __init__(self, client: MlflowClient, run: Run, folder: runner.RunFolder) -> None:
        self.client, self.run_id, self.folder = client, run.info.run_id, folder
        self.cursor: str = run.data.tags.get(CURSOR, "")
        #: Points that MLflow has from an earlier launch, and that this launch has yet to write again.
        self.ahead: Counter[tuple[str, int, float]] = Counter()
        #: The file's latest step for each key. It is empty unless the file is being compared with MLflow.
        self.reached: dict[str, int] = {}

    def send(self, launch: int, state: str, strict: bool) -> None:
        """`launch` counts the run's resumes. With `strict`, points that the file lacks raise a DivergedError."""
        try:
            while self._send_batch(launch, state, strict):
                pass
        except BaseException:
            if self.reached:
                # The failed batch has used up its share of `ahead`.
                self.cursor = ""
            raise

    def _send_batch(self, launch: int, state: str, strict: bool) -> bool:
        """Returns whether there were any rows."""
        offset = self._offset(launch)
        batch, end = self._next_batch(offset)
        if end == offset:
            self._drop_passed(state == "finished", strict)
        # Nothing more is sent for a launch that has ended, so the next one can trust its cursor.
        at_rest = end == offset and state not in ("running", "paused")
        cursor = f"{end}:{digest_before(self.folder, end)}:{_ANY_LAUNCH if at_rest else launch}"
        if batch and self.cursor.endswith(_ANY_LAUNCH) and not self.reached:
            # A server stores a batch's points before its tags, and may die in between.
            self._log([], claimed := self.cursor.removesuffix(_ANY_LAUNCH) + str(launch))
            self.cursor = claimed
        if len(batch) > _BATCH:
            # The client would split a row this wide, and send the cursor with its first part.
            self._log(batch, None)
            batch = []
        # While MLflow is ahead the stored cursor stays stale, so that any other uploader compares too.
        self._log(batch, None if self.ahead or (cursor == self.cursor and not self.reached) else cursor)
        self.cursor, self.reached = cursor, self.reached if self.ahead else {}
        return end != offset

    def _log(self, batch: list[Metric], cursor: str | None) -> None:
        if batch or cursor:
            self.client.log_batch(self.run_id, batch, tags=[RunTag(CURSOR, cursor)] if cursor else [], synchronous=True)

    def _offset(self, launch: int) -> int:
        """Where to go on. If the file may have been cut since, start again and skip what MLflow holds."""
        found = re.fullmatch(r"(\d+):(\w+):(.+)", self.cursor)
        if found and found[2] == digest_before(self.folder, int(found[1])) and found[3] in (str(launch), _ANY_LAUNCH):
            return int(found[1])
        self.cursor, keys = "", self.client.get_run(self.run_id).data.metrics
        self.ahead = Counter(_place(it) for key in keys for it in self.client.get_metric_history(self.run_id, key))
        self.reached = dict.fromkeys(keys, -1)
        return 0

    def _next_batch(self, offset: int) -> tuple[list[Metric], int]:
        batch: list[Metric] = []
        for row, end in self.folder.metrics(offset):
            points = list(points_of(row))
            if batch and len(batch) + len(points) > _BATCH:
                break
            offset = end
            batch += [point for point in points if not self._is_held(point)] if self.ahead else points
        return batch, offset

    def _is_held(self, point: Metric) -> bool:
        self.reached[point.key] = point.step
        if (place := _place(point)) not in self.ahead:
            return False
        self.ahead[place] -= 1
        if not self.ahead[place]:
            del self.ahead[place]
        return True

    def _drop_passed(self, finished: bool, strict: bool) -> None:
        """Points that the file has gone past will never be written again."""
        for place in [it for it in self.ahead if finished or it[1] < self.reached[it[0]]]:
            # A key that the file lacks is someone else's, and a run that was scored again keeps its earlier scores.
            if strict and self.reached[place[0]] >= 0 and "final/" not in place[0]:
                raise DivergedError
            del self.ahead[place]


def _place(point: Metric) -> tuple[str, int, float]:
    return point.key, point.step, 0.0 if is_timing(point.key) else point.value
