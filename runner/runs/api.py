"""Training from Python."""

from collections.abc import Sequence

from runner.config.compose import compose
from runner.runs.launch import launch
from runner.storage.folder import RunFolder
from runner.system.failures import exit_as_failure


@exit_as_failure()
def train(*arguments: str, callbacks: Sequence[object] = ()) -> RunFolder:
    """Do what `runner ARGUMENTS...` does, and return the run. `callbacks` are objects, added to those selected."""
    return launch(compose([str(argument) for argument in arguments]), callbacks)
