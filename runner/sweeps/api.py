"""Sweeps from Python."""

from typing import Any

from runner.config.keywords import as_words
from runner.storage.folder import RunFolder
from runner.sweeps.grid import run_grid
from runner.system.failures import exit_as_failure


@exit_as_failure()
def sweep(*arguments: str, **settings: Any) -> list[RunFolder]:
    """Do what `runner -m ARGUMENTS...` does, and return the runs. If any fails, raise once the others have ended.

    What varies is given in the arguments, as in "seed=0,1,2". A keyword is one value for every job, also a list.
    """
    return run_grid(as_words([it for it in arguments if it not in ("-m", "--multirun")], settings))
