"""Whole-state checkpoints. The two newest are kept, so that a damaged one costs little."""

import os
import re
from pathlib import Path
from typing import Any

from runner.core.errors import RunError, tell
from runner.storage.archive import DamagedFileError, read_archive, write_archive
from runner.storage.arrays import with_retries
from runner.storage.state.secrets import without_secrets

_KEPT = 2


def list_checkpoints(folder: Path) -> list[Path]:
    """The whole-state checkpoints in `folder`, oldest first."""
    try:
        names = with_retries(folder, lambda: os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted((folder / name for name in names if re.fullmatch(r"state-[0-9]+\.safetensors", name)), key=_number)


def write_checkpoint(folder: Path, tree: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    older = list_checkpoints(folder)
    number = _number(older[-1]) + 1 if older else 1
    tree = tree | {"state": without_secrets(tree["state"])} if "state" in tree else tree
    write_archive(folder / f"state-{number:06d}.safetensors", "checkpoint", tree)
    for path in older[: 1 - _KEPT]:
        path.unlink()


def read_checkpoint(folder: Path, set_aside: bool = False) -> dict[str, Any] | None:
    """The newest checkpoint that is whole, or None if there never was one.

    With `set_aside`, damaged ones are renamed once a whole one is found, so that they do not count among the kept.
    """
    damaged: list[Path] = []
    paths = list_checkpoints(folder)
    for path in reversed(paths):
        try:
            tree = read_archive(path, "checkpoint")
        except DamagedFileError as error:
            tell(str(error) if path == paths[0] else f"{error}\nTrying the checkpoint before it.", "warning")
            damaged.append(path)
            continue
        for other in damaged if set_aside else ():
            other.rename(other.with_suffix(".damaged"))
        return tree
    if damaged:
        raise RunError(f"Every checkpoint in {folder} is damaged. To start again and keep this folder, add fresh=true")
    return None


def _number(path: Path) -> int:
    return int(path.stem.removeprefix("state-"))
