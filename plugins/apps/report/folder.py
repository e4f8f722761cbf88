"""Putting a report into a folder that may hold the user's files. A list of checksums there says which are Runner's."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
from pathlib import Path

import runner
from runner import InputError, provisional

_LIST = ".runner-report.json"
_TABLES = ("results", "summary", "scores", "improvement", "best", "normalisation", "settings", "runs")
_FIGURES = ("curves-steps", "curves-time", "iqm", "improvement", "profiles")


def publish(draft: Path, out: Path) -> None:
    """Copy the files of `draft`, and delete those of an earlier report that would pass for this one's."""
    new = {file.name: _checksum(file) for file in sorted(draft.iterdir())}
    listed = _read_list(out)
    own = {name: found for name in listed | new if (found := _checksum(out / name)) in listed.get(name, ())}
    if taken := [it for it in new if os.path.lexists(out / it) and it not in own and _checksum(out / it) != new[it]]:
        raise InputError(
            f"{out} holds {', '.join(taken)}, which runner report did not write or which changed since.\n"
            "Nothing was written. Move what you want to keep, or choose another folder with --out DIR"
        )
    out.mkdir(parents=True, exist_ok=True)
    # First both versions, so that a report that is cut short is still known as Runner's.
    provisional.write_json(out / _LIST, {it: [each[it] for each in (own, new) if it in each] for it in own | new})
    for name in new:
        with provisional.replacing(out / name, durable=False) as partial:
            shutil.copyfile(draft / name, partial)
    for name in own.keys() - new.keys():
        (out / name).unlink()
    provisional.write_json(out / _LIST, {name: [checksum] for name, checksum in new.items()})


def set_unlisted_report_aside(out: Path) -> None:
    """A report without the list cannot be told from an edited one, so it is kept in a folder of its own."""
    page = out / "report.html"
    if (out / _LIST).exists() or not page.is_file() or b"<summary>Every run</summary>" not in page.read_bytes():
        return
    kept = next(it for number in itertools.count(1) if not (it := out / f"earlier-{number}").exists())
    kept.mkdir()
    names = [f"{name}.{suffix}" for name in _TABLES for suffix in ("csv", "md", "tex")]
    names += [f"{name}.{suffix}" for name in _FIGURES for suffix in ("png", "pdf", "csv")]
    for name in (*names, "curves-seeds.csv", page.name):
        with contextlib.suppress(FileNotFoundError):
            (out / name).rename(kept / name)
    runner.tell(f"The earlier report is kept in {os.path.relpath(kept)}", "note")


def _read_list(out: Path) -> dict[str, list[str]]:
    try:
        listed = json.loads((out / _LIST).read_bytes())
        return {name: list(checksums) for name, checksums in listed.items() if name == Path(name).name}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() and not file.is_symlink() else "no file"
