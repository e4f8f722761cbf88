"""`+callbacks=tensorboard`."""

import runner
from runner_plugins.tracking.callback import TrackerCallback, require_installed

from .destination import EventFiles


class TensorBoard(TrackerCallback):
    """Writes the metrics, the config and any videos as event files in RUN/tensorboard."""

    @classmethod
    def check(cls, settings: object, config: runner.Config) -> None:
        require_installed("tensorboard")

    def destination(self, config: runner.Config) -> EventFiles:
        return EventFiles()
