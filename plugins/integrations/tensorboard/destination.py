"""TensorBoard as a destination. Each run's event files lie in its own folder."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import runner
from runner_plugins.tracking.destination import Destination, Sync, common_folder


@dataclass(frozen=True)
class EventFiles(Destination):
    tracker, callback = "TensorBoard", "tensorboard"

    @classmethod
    def load(cls) -> None:
        importlib.import_module(f"{__package__}.run_sync")

    def sync(self, folder: runner.RunFolder) -> Sync:
        from .run_sync import RunSync

        return RunSync(folder)

    def how_to_open(self, folders: Sequence[Path]) -> str:
        return f"tensorboard --logdir {common_folder(folders)}"
