"""The SQLite store under a root: making it, and keeping it whole beside other programs and after a move."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path

from mlflow import MlflowClient
from mlflow.store.db.utils import _get_latest_schema_revision

from runner import provisional

from .address import Address

#: Seconds without a write, after which nobody is taken to be making a store's tables any more.
_QUIET = 15.0
#: MLflow's columns that hold the absolute address of an artifact folder.
_LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def open_store(address: Address) -> MlflowClient:
    file = address.file
    assert file is not None
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with provisional.locked(file.with_name(f".{file.name}.lock")):
            if not file.exists():
                _create(address, file)
    # `mlflow ui` makes a missing store in place, and two processes that make the same tables ruin it.
    while abs(time.time() - file.stat().st_mtime) < _QUIET and _revision(file) != _get_latest_schema_revision():
        time.sleep(0.5)
    client = MlflowClient(address.uri, address.uri)
    _follow_move(file, str(address.artifacts))
    return client


def _create(address: Address, file: Path) -> None:
    """Under another name, because a store that was killed halfway through its migrations never opens again."""
    draft = address.beside(f".{file.name}.partial")
    assert draft.file is not None
    for leftover in (draft.file, draft.file.with_name(f"{draft.file.name}-journal")):
        leftover.unlink(missing_ok=True)
    MlflowClient(draft.uri, draft.uri)
    try:
        # Unlike a rename, this never replaces a store that another program has made meanwhile.
        os.link(draft.file, file)
    except OSError:
        # Some file systems have no hard links.
        if not file.exists():
            draft.file.rename(file)
    draft.file.unlink(missing_ok=True)


def _revision(file: Path) -> str | None:
    with contextlib.suppress(sqlite3.OperationalError), contextlib.closing(sqlite3.connect(file)) as database:
        return next((row[0] for row in database.execute("SELECT version_num FROM alembic_version")), None)
    return None


def _follow_move(file: Path, artifacts: str) -> None:
    """A root that was moved or copied has its artifacts with it, and MLflow has no call that says where they went."""
    beside = file.with_name(f"{file.stem}-artifacts")
    with contextlib.closing(sqlite3.connect(file, timeout=60)) as database, database:
        for (old,) in database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
            if old == artifacts or not (str(old).startswith("file:") and old.endswith("/" + artifacts.split("/")[-1])):
                continue
            runs = database.execute("SELECT run_uuid FROM runs WHERE instr(artifact_uri, ?) = 1", [f"{old}/"])
            if any((beside / run).is_dir() for (run,) in runs.fetchall()):
                for table, column in _LOCATIONS.items():
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1",
                        {"old": old, "new": artifacts},
                    )
