"""Comparing a broken run with the unbroken one, and MLflow with the broken one's folder."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import runner
from runner import provisional

#: A metric's key, step and value.
Point = tuple[str, int, float]
#: Metrics that are written at an interval.
_REGULAR = ("train/lr", "eval/return")


@dataclass
class Result:
    """A run as its folder or MLflow has it. MLflow has only the first three."""

    status: str
    weights: str | None
    points: list[Point]
    rows: list[dict[str, Any]] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: runner.RunFolder) -> Self:
        """The hash is the policy file's, whose checksum covers it and the weights."""
        rows, weights = _rows_of(folder), provisional.read_archive(folder.policy_file, "policy")["weights_sha256"]
        return cls(folder.state, weights, _points(rows), rows, folder.record)


def _rows_of(folder: runner.RunFolder) -> list[dict[str, Any]]:
    """Unlike the product's reader, this passes over nothing: a torn line becomes a row that says so."""
    rows = []
    for line in folder.metrics_file.read_bytes().splitlines():
        try:
            rows.append(json.loads(line))
        except ValueError:
            rows.append({"step": -1, "torn": len(line)})
    return rows


def called_exact(run: Result) -> bool:
    return all(it["exact"] for it in (*run.record["resumes"], *run.record["notes"].get("worker_restarts", ())))


def differences(run: Result, whole: Result, tracked: Sequence[Result], same_rows: int | None = None) -> list[str]:
    """All that is wrong. A run that may be inexact must equal the unbroken one only in its first `same_rows` rows."""
    found = [f"It is {run.status}."] if run.status != "finished" else []
    if same_rows is None and run.weights != whole.weights:
        found.append("Its weights are not the unbroken run's.")
    if run.weights != run.record["weights_sha256"]:
        found.append("Its policy file is not the one that run.json names.")
    if same_rows is None and not called_exact(run):
        found.append("A resume or a replaced worker is recorded as inexact.")
    found += _unequal("metrics.jsonl", _points(run.rows[:same_rows]), _points(whole.rows[:same_rows]))
    counts = Counter(key for key, _, _ in run.points)
    if (counts["episode/return"], counts["final/return"], counts["torn"]) != (run.record["episodes"], 1, 0):
        found.append("metrics.jsonl has a torn line, or not one row for each episode and one final score.")
    places = Counter(it[:2] for it in run.points if it[0].startswith(("train/", "eval/")))
    if any(count > 1 for count in places.values()):
        found.append("metrics.jsonl has two losses or two scores at one step.")
    for key in _REGULAR:
        # Other episodes move a row by less than this. One that is missing doubles a gap.
        if _widest_gap(run, key) > 1.75 * _widest_gap(whole, key):
            found.append(f"metrics.jsonl has a gap in {key}.")
    if len(tracked) != 1:
        return [*found, f"MLflow has {len(tracked)} runs."]
    if (tracked[0].status, tracked[0].weights) != (run.status, run.weights):
        found.append(f"MLflow's run is {tracked[0].status}, with the weights {tracked[0].weights}.")
    return found + _unequal("MLflow", tracked[0].points, run.points)


def _widest_gap(run: Result, key: str) -> int:
    steps = [0, *(step for name, step, _ in run.points if name == key), run.record["steps"]]
    return max(later - earlier for earlier, later in itertools.pairwise(steps))


def _points(rows: Iterable[dict[str, Any]]) -> list[Point]:
    return [(key, row["step"], value) for row in rows for key, value in row.items() if key not in provisional.ROW_KEYS]


def _unequal(name: str, points: Iterable[Point], expected: Iterable[Point]) -> list[str]:
    """A timing must stand at its step, with any value."""
    have, want = (
        Counter((key, step, 0 if key.endswith("seconds") else value) for key, step, value in it)
        for it in (points, expected)
    )
    return [
        f"{name} {what}: {wrong.total()}, the first {min(wrong, key=lambda it: it[1])}"
        for what, wrong in (("lacks points", want - have), ("has points too many", have - want))
        if wrong
    ]
