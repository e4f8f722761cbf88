"""Which W&B project a run belongs in."""

import functools
import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import runner
from runner import provisional
from runner_plugins.tracking.destination import Destination, Sync, common_folder

from .sent import Sent


@dataclass(frozen=True)
class Project(Destination):
    """What is unset is left to W&B's own settings."""

    tracker, callback = "W&B", "wandb"

    name: str | None = None
    entity: str | None = None
    stays_offline: bool = False

    @classmethod
    def of_run(cls, folder: runner.RunFolder, may_go_online: bool) -> Self:
        """Where a stored run was last sent, or else where its config says."""
        if sent := Sent.read(folder):
            return cls(sent.project, sent.entity, sent.offline and not may_go_online)
        settings = folder.config.get("callbacks", {}).get("wandb", {})
        return cls(provisional.reveal(settings.get("project")), provisional.reveal(settings.get("entity")))

    @classmethod
    def load(cls) -> None:
        _configure()
        importlib.import_module(f"{__package__}.run_sync")

    def sync(self, folder: runner.RunFolder) -> Sync:
        from . import run_sync

        return run_sync.RunSync(folder, self.name, self.entity, self.stays_offline)

    def how_to_open(self, folders: Sequence[Path]) -> str | None:
        found = [sent for folder in folders if (sent := Sent.read(runner.RunFolder(folder)))]
        if any(sent.offline for sent in found):
            return f"offline. To upload, without WANDB_MODE=offline: runner sync {common_folder(folders)} --to wandb"
        urls = [sent.url for sent in found if sent.url]
        return next((url if len(folders) == 1 else url.rpartition("/runs/")[0] for url in urls), None)

    @property
    def background_seconds(self) -> float:
        return 120.0

    def is_unreachable(self, error: Exception) -> bool:
        from .run_sync import is_unreachable

        return is_unreachable(error)


@functools.cache
def _configure() -> None:
    # Nothing is sent but what the user asked for.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    # A silent W&B never prompts for a login.
    os.environ["WANDB_SILENT"] = "true"
    # These would join us to a W&B run of the user's own script, and override our run's id.
    for name in ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_LAUNCH", "WANDB_RUN_ID", "WANDB_RESUME"):
        os.environ.pop(name, None)
