"""What trackers read from a run folder."""

import contextlib
import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import runner
from runner import provisional

#: The size and the time of each file, by its path in the run folder.
Stamps = dict[str, tuple[int, int]]


class Video(NamedTuple):
    step: int
    #: `eval/video` or `final/video`.
    key: str
    file: Path

    @property
    def version(self) -> str:
        """A run that is scored again in another env has another video of the same name."""
        return f"{self.file.name} {self.file.stat().st_size}"


def has_begun(folder: runner.RunFolder) -> bool:
    return folder.exists and (folder.dir / "config.yaml").exists()


def run_name(folder: runner.RunFolder, config: Mapping[str, Any]) -> str:
    return folder.dir.name if config["run_dir"] else f"{folder.dir.parent.name}/{folder.dir.name}"


def group_name(folder: runner.RunFolder, record: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    """The same for every seed, also where `run_dir` chose the folders."""
    if not config["run_dir"]:
        return folder.dir.parent.name
    parts = f"{config['agent']['name']}-{config['env']['name']}"
    return f"{parts[:80]}-{provisional.Identity(**record['identity']).hash}"


def values_of(row: Mapping[str, Any]) -> dict[str, float]:
    """Each stage counts its own steps, so every stage but the main one has its name before its keys."""
    stage = row.get("stage", "train")
    return {
        key if stage == "train" or key.startswith(f"{stage}/") else f"{stage}/{key}": float(value)
        for key, value in row.items()
        if key not in provisional.ROW_KEYS
    }


def is_timing(key: str) -> bool:
    """Timings differ from launch to launch, so their values do not show that a run has gone another way."""
    return key.endswith("seconds")


def digest_before(folder: runner.RunFolder, offset: int) -> str:
    """Of the metrics' bytes before `offset`. They end in a timestamp, so a row that was written again differs."""
    if not offset or not folder.metrics_file.exists():
        return "none"
    with folder.metrics_file.open("rb") as file:
        start = file.seek(max(offset - 256, 0))
        return hashlib.sha256(file.read(offset - start)).hexdigest()[:16]


def videos_of(folder: runner.RunFolder) -> list[Video]:
    found = ((re.fullmatch(r"(eval|final)-(\d+)\.mp4", it.name), it) for it in folder.dir.glob("videos/*.mp4"))
    return sorted(Video(int(name[2]), f"{name[1]}/video", file) for name, file in found if name)


def stamps_of(folder: runner.RunFolder, files: Iterable[Path]) -> Stamps:
    stamps = {}
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            stat = file.stat()
            stamps[file.relative_to(folder.dir).as_posix()] = (stat.st_size, stat.st_mtime_ns)
    return stamps


def progress_of(folder: runner.RunFolder) -> tuple[str, Stamps]:
    """Cheap to read, and different whenever there may be something new to send."""
    files = [folder.dir / "run.json", folder.metrics_file, *(video.file for video in videos_of(folder))]
    return folder.state, stamps_of(folder, files)


@contextlib.contextmanager
def sole_sender(folder: runner.RunFolder, tracker: str, timeout: float = math.inf) -> Iterator[None]:
    """An earlier launch's uploader, or `runner sync`, may be at the same folder. A read-only folder takes no lock."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(provisional.locked(folder.dir / f".{tracker}.lock", timeout))
        yield
