"""Training from Python."""

from collections.abc import Sequence

from runner.config.compose import compose
from runner.runs.launch import launch
from runner.storage.folder import RunFolder
from runner.system.failures import exit_as_failure


@exit_as_failure()
def sweep(*arguments: str) -> list[RunFolder]:
    """Do what `runner -m ARGUMENTS...` does, and return the runs. If any fails, raise once the others have ended."""
    from runner.sweeps.grid import run_grid

    return run_grid([str(argument) for argument in arguments if argument not in ("-m", "--multirun")])


@exit_as_failure()
def train(*arguments: str, callbacks: Sequence[object] = ()) -> RunFolder:
    """Do what `runner ARGUMENTS...` does, and return the run. `callbacks` are objects, added to those selected."""
    return launch(compose([str(argument) for argument in arguments]), callbacks)
