"""The run folder, which is the truth about a run. Reading one loads neither torch nor MLflow."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from runner.core.documents import read_document
from runner.core.errors import InputError, suggest
from runner.storage.metrics import ROW_KEYS, reaches, read_metrics, warn_of_gaps
from runner.storage.migrations import FORMAT as FORMAT
from runner.storage.migrations import migrate
from runner.storage.requests import waiting_requests
from runner.storage.shapes import FinishedRecord, Record, StoredConfig, Versioned, check_shape
from runner.system import locks

if TYPE_CHECKING:
    import pandas as pd

State = Literal["running", "paused", "stopped", "finished", "failed", "dead"]
#: The statuses that are true only while a process holds the folder.
_LIVE = ("running", "paused")
_LOCK = ".lock"


class RunFolder:
    """A run on disk. `runner.train` returns one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.dir = Path(path).expanduser().absolute()

    def __repr__(self) -> str:
        return f"RunFolder({str(self.dir)!r})"

    def __fspath__(self) -> str:
        return str(self.dir)

    @classmethod
    def under(cls, root: str | os.PathLike[str]) -> list[Self]:
        """Every run at or below `root`, except those that `fresh=true` moved aside."""
        found = []
        for folder, children, files in os.walk(Path(root).expanduser()):
            if "run.json" in files:
                found.append(cls(folder))
                children.clear()
            children[:] = sorted(child for child in children if not child.startswith("."))
        return found

    @classmethod
    def find(cls, name: str, root: str = "runs") -> Self:
        """The run at this path, or the only one under `root` whose path contains `name`."""
        path = Path(os.path.expanduser(name))
        inside = cls.under(path) if path.is_dir() else []
        # A bare name may be that of another folder too, such as a plugin's. A path means nothing but itself.
        is_path = bool(inside) or (path.is_dir() and not name == path.name != "")
        shown = {os.path.relpath(run.dir): run for run in (inside if is_path else cls.under(root))}
        matches = [text for text in shown if is_path or name in text]
        matches = [text for text in matches if text.endswith(name)] or matches
        if len(matches) == 1:
            return shown[matches[0]]
        if matches:
            raise InputError("\n".join([f"{name} matches {len(matches)} runs. Name one of them:", *matches[:20]]))
        raise InputError(
            f"There is no run at {name}, and none under {root} has that in its name.{suggest(name, shown)}"
        )

    @property
    def exists(self) -> bool:
        return os.path.isfile(self.dir / "run.json")

    @property
    def policy_file(self) -> Path:
        return self.dir / "policy.safetensors"

    @property
    def metrics_file(self) -> Path:
        return self.dir / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.dir / "checkpoints"

    @property
    def record(self) -> dict[str, Any]:
        """`run.json`, as it is now."""
        file = self.dir / "run.json"
        try:
            record: dict[str, Any] = json.loads(file.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{file} cannot be read: {error}") from None
        check_shape(record, Versioned, file)
        record = migrate("run", record, record["format"], file) | {"format": FORMAT}
        check_shape(record, Record, file)
        if record["status"] == "finished":
            check_shape(record, FinishedRecord, file)
        return record

    @property
    def alive(self) -> bool:
        """Whether a process holds the folder, on this host or another."""
        return locks.is_locked(self.dir / _LOCK)

    @property
    def state(self) -> State:
        """The `status` of `run.json`, or `dead` if that says running or paused and no process holds the folder."""
        # A run may end or start between the two looks, so it takes two rounds to call it dead.
        for _ in range(2):
            status: State = self.record["status"]
            if status not in _LIVE or self.alive:
                return status
        return "dead"

    @property
    def config(self) -> dict[str, Any]:
        """`config.yaml`, the resolved config."""
        config = read_document(self.dir / "config.yaml").values
        check_shape(config, StoredConfig, self.dir / "config.yaml")
        return config

    def metrics(self, offset: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
        """Each row of `metrics.jsonl` from byte `offset` on, with the offset after it."""
        if not offset and self._has_lost_rows():
            warn_of_gaps(self.metrics_file)
        return read_metrics(self.metrics_file, offset)

    def _has_lost_rows(self) -> bool:
        """A file that was cut short, as by a copy that broke off, has no damaged line to show for it."""
        try:
            record = self.record
        except InputError:
            return False
        is_short = not reaches(self.metrics_file, record.get("metrics_bytes", 0))
        # A resume cuts the file back before it writes `run.json`.
        return bool(record.get("lost_metrics")) or (is_short and not self.alive)

    def curve(self, key: str = "episode/return") -> list[tuple[int, float]]:
        """The steps and values of one metric."""
        return [(row["step"], row[key]) for row, _ in self.metrics() if key in row]

    def frame(self) -> "pd.DataFrame":
        """The rows of `metrics` as a table: `step`, `seconds`, and a column for each metric, NaN where a row lacks it.

        Each stage counts its own steps, so a run of several also has the column `stage`.
        """
        import pandas as pd

        rows = [row for row, _ in self.metrics()]
        metrics = sorted(set().union(*rows).difference(ROW_KEYS))
        staged = len({row.get("stage") for row in rows}) > 1
        return pd.DataFrame(rows, columns=["step", *["stage"] * staged, "seconds", *metrics])

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one launch. The lock dies with the process."""
        with contextlib.ExitStack() as exits:
            try:
                self.dir.mkdir(parents=True, exist_ok=True)
                # The short wait lets another process finish looking at whether the lock is held.
                exits.enter_context(locks.locked(self.dir / _LOCK, timeout=0.5))
            except locks.LockHeldError as held:
                raise InputError(
                    f"{self.dir} is being trained on {held.host}. Stop it there; "
                    f"if it has died, its hold ends within {locks.STALE_SECONDS:g} s."
                    if held.host
                    else f"{self.dir} is being trained by another process. Wait for it, or stop it."
                ) from None
            except (PermissionError, NotADirectoryError, FileExistsError) as error:
                fix = "Choose another with root=DIR"
                raise InputError(f"{self.dir} cannot be written: {error.strerror}. {fix}") from None
            for request in waiting_requests(self.dir):
                # It was meant for a launch that has ended.
                request.remove()
            yield


def no_runs_under(folder: str | os.PathLike[str], root: str = "runs") -> str:
    """The message for a folder that holds no runs, with the study or the neighbour that may have been meant."""
    path, study = Path(folder), Path(root, folder).expanduser()
    if RunFolder.under(study):
        hint = f" Did you mean {study}?"
    else:
        neighbours = [str(other) for other in path.parent.glob("*/") if other != path]
        studies = [other.name for other in Path(root).expanduser().glob("*/")]
        hint = suggest(str(path), studies, os.path.join(root, "")) or suggest(str(path), neighbours)
    return f"There are no runs under {path}.{hint or ' Name a root, a study or a run by its folder.'}"
