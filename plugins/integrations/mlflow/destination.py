"""MLflow as a destination."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import runner
from runner_plugins.tracking.destination import Destination, Sync

from . import configure_mlflow
from .address import Address


@dataclass(frozen=True, repr=False)
class Store(Address, Destination):
    tracker, callback = "MLflow", "mlflow"

    @classmethod
    def load(cls) -> None:
        configure_mlflow()
        importlib.import_module(f"{__package__}.run_sync")

    def sync(self, folder: runner.RunFolder) -> Sync:
        from .run_sync import RunSync

        return RunSync(folder, self)

    def how_to_open(self, folders: Sequence[Path]) -> str | None:
        """`mlflow ui` would make a store of its own where there is none yet, so it is not named until then."""
        return self.opener if self.file is None or self.file.exists() else None

    @property
    def title(self) -> str:
        return f"MLflow at {self}"

    @property
    def background_seconds(self) -> float:
        """An embedded store is slow only when the machine is busy."""
        return 0.0 if self.file is None else 600.0

    def describe(self, error: Exception) -> str:
        from .store import describe

        return describe(error)

    def is_unreachable(self, error: Exception) -> bool:
        from .store import is_unreachable

        return is_unreachable(error)
