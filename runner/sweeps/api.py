"""Sweeps from Python."""

from runner.storage.folder import RunFolder
from runner.sweeps.grid import run_grid
from runner.system.failures import exit_as_failure


@exit_as_failure()
def sweep(*arguments: str) -> list[RunFolder]:
    """Do what `runner -m ARGUMENTS...` does, and return the runs. If any fails, raise once the others have ended."""
    return run_grid([str(argument) for argument in arguments if argument not in ("-m", "--multirun")])
