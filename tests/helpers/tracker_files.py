"""What TensorBoard's event files and W&B's offline files hold, read without any of Runner's code."""

import json
import struct
from collections import defaultdict
from dataclasses import dataclass, field

import pytest

_BLOCK, _HEADER = 32768, 7


@pytest.fixture
def offline_wandb(tmp_path_factory, monkeypatch):
    """`conftest.py` keeps W&B offline. This keeps it out of the home folder, and ends its service."""
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "wandb-home"))
    yield
    import wandb

    wandb.teardown()


def points_in(folder, number=float):
    """By key, the steps and values of `metrics.jsonl`, for a run of one stage."""
    points = defaultdict(list)
    for row in map(json.loads, folder.metrics_file.read_text().splitlines()):
        for key in row.keys() - {"step", "stage", "seconds", "timestamp"}:
            points[key].append((row["step"], float(number(row[key]))))
    assert points
    return points


def tensorboard_reader(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder.dir / "tensorboard"), {"scalars": 0, "images": 0}).Reload()


def tensorboard_points(folder, reader=None):
    reader = reader.Reload() if reader else tensorboard_reader(folder)
    points = {tag: [(it.step, it.value) for it in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}
    return {tag: it for tag, it in points.items() if it}


@dataclass
class OfflineRun:
    dir: object
    info: object = None
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    axes: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    #: Of its records, such as `history`, `stats` and `files`.
    kinds: set = field(default_factory=set)

    @property
    def points(self):
        return points_of_history(self.rows)


def points_of_history(rows):
    points = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            if key != "step" and not key.startswith("_") and "video" not in key:
                points[key].append((row["step"], value))
    return points


def wandb_run(folder):
    """The folder's only offline run."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.dir.glob("wandb/*/*.wandb")
    run = OfflineRun(file.parent)
    for record in map(Record.FromString, _records(file.read_bytes())):
        run.kinds.add(kind := record.WhichOneof("record_type"))
        match kind:
            case "run":
                run.info, run.config = record.run, _values(record.run.config.update)
            case "history":
                run.rows.append(_values(record.history.item))
            case "summary":
                run.summary |= _values(record.summary.update)
            case "metric":
                run.axes[record.metric.name] = record.metric.step_metric
            case "exit":
                run.exit_code = record.exit.exit_code
    return run


def _values(items):
    return {it.key or ".".join(it.nested_key): json.loads(it.value_json) for it in items}


def _records(data):
    """The file is a LevelDB log, after seven bytes of its own. W&B has no reader for it in Python."""
    position, parts = _HEADER, b""
    while position + _HEADER <= len(data):
        if (left := -position % _BLOCK) and left < _HEADER:
            position += left
            continue
        length, kind = struct.unpack_from("<HB", data, position + 4)
        position += _HEADER + length
        parts += data[position - length : position]
        # A whole record, or the last part of one.
        if kind in (1, 4):
            yield parts
            parts = b""
