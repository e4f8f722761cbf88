"""The folder that the page shows. Every name from a browser becomes a path here, and none leads outside it."""

import os
from collections.abc import Container
from pathlib import Path
from typing import Any

import runner
from runner import InputError

from .deleting import delete_run

_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_DEMOS = "demos"


class Root:
    def __init__(self, path: Path) -> None:
        self.dir = path.resolve()
        self.shown = str(path)
        #: The summary of each run that has ended, with the stamps of the files that it was made from.
        self._ended: dict[str, tuple[Any, dict[str, Any]]] = {}

    def holds(self, path: Path) -> bool:
        """Whether a path is inside, once its links are followed."""
        try:
            return Path(os.path.realpath(path)).is_relative_to(self.dir)
        except ValueError:
            return False

    def name(self, path: Path) -> str:
        return path.relative_to(self.dir).as_posix()

    def place(self, name: str) -> Path:
        """A folder that may hold runs, and need not exist yet."""
        path = Path(os.path.normpath(self.dir / name))
        if not (path.is_relative_to(self.dir) and self.holds(path)):
            raise InputError(f"There is no folder {name} under {self.shown}.")
        return path

    def run(self, name: str) -> runner.RunHandle:
        run = runner.RunHandle(os.path.normpath(self.dir / name))
        if not (run.dir.is_relative_to(self.dir) and self.holds(run.dir) and os.path.isfile(run.dir / "run.json")):
            raise InputError(f"There is no run {name} under {self.shown}.")
        for entry in os.scandir(run.dir):
            if entry.is_symlink() and not self.holds(Path(entry)):
                raise InputError(f"{name}/{entry.name} is a link that leads out of {self.shown}, so it is not shown.")
        run.by = "the web page"
        return run

    def rows(self) -> list[dict[str, Any]]:
        """A summary of each run, the newest first."""
        rows, ended, start = [], {}, len(str(self.dir).rstrip("/")) + 1
        for folder in map(os.fspath, runner.RunFolder.under(self.dir)):
            name, stamps = folder[start:] or ".", (_stamp(folder), _stamp(f"{folder}/run.json"))
            known = self._ended.get(name)
            rows.append(
                row := known[1] if known and known[0] == stamps else self.summary(name) | {"changed": max(stamps)}
            )
            if row["state"] in ("finished", "stopped", "failed"):
                ended[name] = stamps, row
        self._ended = ended
        return sorted(rows, key=lambda row: row["created"], reverse=True)

    def summary(self, name: str) -> dict[str, Any]:
        """One damaged run must not hide the others, so it counts as failed."""
        row = {"name": name, "state": "failed", "progress": 0, "steps": 0, "seconds": 0, "created": ""}
        row |= {"recent": None, "score": None, "cut": 0}
        try:
            run = self.run(name)
            state, record = run.state, run.record
            evaluation = (record["eval"] or {}) if state == "finished" else {}
            return row | {
                "state": state,
                "stage": record.get("stage", "train"),
                "progress": record.get("progress", 0),
                "recent": record.get("recent_return"),
                "cut": evaluation.get("capped") or 0,
                "score": evaluation.get("mean"),
                "seconds": record.get("seconds", {}).get("total", 0),
                **{key: record[key] for key in ("steps", "created", "error")},
            }
        except (InputError, OSError) as error:
            return row | {"error": str(error)}

    def delete(self, name: str) -> None:
        run = self.run(name)
        if run.dir == self.dir:
            raise InputError("This run is the page's own root, so the page does not delete it.")
        if run.alive:
            raise InputError(f"{name} is still {run.state}. Stop it first.")
        delete_run(run)

    def figures(self, run: runner.RunFolder) -> list[Path]:
        found = (run.dir / "figures").rglob("[!.]*")
        return sorted(it for it in found if it.suffix.lower() in _PICTURES and self.holds(it) and it.is_file())

    def policies(self, run: runner.RunFolder) -> list[Path]:
        """The numbered policies in order, and then the last one."""
        files = [*sorted(run.checkpoints.glob("policy-*.safetensors")), run.policy_file]
        return [file for file in files if self.holds(file) and file.is_file()]

    def demos(self, name: str) -> Path:
        """The folder of a set of games, which need not exist yet."""
        path = self.dir / _DEMOS / name
        if not name or name.startswith(".") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
            raise InputError(f"A set of games needs a folder's name, without a slash or a leading dot, not {name!r}.")
        if not all(self.holds(it) for it in (path, *path.rglob("*")) if it.is_symlink() or it == path):
            raise InputError(f"{name} holds a link that leads out of {self.shown}, so it is not shown.")
        return path

    def demo_names(self) -> list[str]:
        return sorted(path.parent.name for path in (self.dir / _DEMOS).glob("[!.]*/data") if self.holds(path))


def folders_of(name: str) -> list[str]:
    """The root, each folder on the way to a run, and the run."""
    parts = name.split("/")
    return [".", *("/".join(parts[: count + 1]) for count in range(len(parts)))]


def is_among(name: str, folders: Container[str]) -> bool:
    return any(it in folders for it in folders_of(name))


def _stamp(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_mtime_ns} {found.st_size} {found.st_ino}"
