"""`+callbacks=wandb`."""

import re
from dataclasses import dataclass

import runner
from runner import setting
from runner_plugins.tracking.callback import TrackerCallback, require_installed

from .destination import Project
from .sent import NOT_IN_NAMES


class WeightsAndBiases(TrackerCallback):
    """Mirrors the run in Weights & Biases: the config, the metrics, any videos and the final score."""

    @dataclass
    class Settings:
        project: str | None = setting(None, "By default W&B's own setting, such as WANDB_PROJECT, or else the study.")
        entity: str | None = setting(None, "A user or a team. By default W&B's own setting, such as WANDB_ENTITY.")

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        require_installed("wandb")
        for key, name in vars(settings).items():
            if name is not None and (not 0 < len(name) <= 128 or re.search(NOT_IN_NAMES, name)):
                raise runner.InputError(
                    f"callbacks.wandb.{key} must be 1 to 128 characters, with none of / \\ # ? % :, not {name!r}."
                )

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def destination(self, config: runner.Config) -> Project:
        return Project(self.settings.project, self.settings.entity)
