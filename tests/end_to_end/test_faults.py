"""A short fault campaign, and that its comparison can fail. benchmarks/faults has the long one."""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import TINY, train

from runner import provisional

CAMPAIGN = Path(__file__).parents[2] / "benchmarks" / "faults"


@pytest.mark.slow
def test_one_fault_of_each_kind_loses_nothing():
    command = [sys.executable, CAMPAIGN, "--faults", "8"]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=1200, env=os.environ | {"TMPDIR": os.getcwd()}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"^\| [^|]+ \| (\d+) \|", done.stdout, re.MULTILINE) == ["1"] * 8
    assert "identical: " in done.stdout


def test_the_comparison_names_each_kind_of_difference():
    result, differences = (provisional.import_object(f"{CAMPAIGN}/verdict.py:{it}") for it in ("Result", "differences"))
    folder = train(*TINY, "env.max_episode_steps=10")
    whole, lines = result.of(folder), folder.metrics_file.read_bytes().splitlines(keepends=True)

    def with_lines(lines, same_rows=None):
        folder.metrics_file.write_bytes(b"".join(lines))
        return " ".join(differences(result.of(folder), whole, [result.of(folder)], same_rows))

    def with_mlflow(**changes):
        return " ".join(differences(whole, whole, [dataclasses.replace(whole, **changes)]))

    assert with_lines(lines) == with_mlflow() == ""
    assert "metrics.jsonl lacks points: 2" in with_lines(lines[1:])
    assert "metrics.jsonl has points too many: 2" in with_lines(lines[:1] + lines)
    assert "torn line" in with_lines([b'{"step": 1\n', *lines])
    assert "not one row for each episode" in with_lines(lines[:3] + lines[2:], same_rows=1)
    often = result.of(train(*TINY, "log_every=32", "study=often"))
    holed = dataclasses.replace(often, points=[it for it in often.points if it[:2] != ("train/lr", 64)])
    assert differences(holed, often, [holed], same_rows=0) == ["metrics.jsonl has a gap in train/lr."]
    assert "MLflow lacks points: 1" in with_mlflow(points=whole.points[1:])
    assert "MLflow has points too many: 1" in with_mlflow(points=whole.points + whole.points[:1])
    assert "MLflow's run is running" in with_mlflow(status="running")
    assert differences(whole, whole, [whole, whole]) == ["MLflow has 2 runs."]
    other = result.of(train(*TINY, "env.max_episode_steps=10", "updater.lr=0.01"))
    assert "Its weights are not the unbroken run's." in differences(other, whole, [other])
