"""Making the copies of an env, so that their changes to the process's settings affect only them."""

from collections.abc import Callable
from typing import Any

from runner.core.errors import RunError
from runner.core.game import AGENT_NORMALISES
from runner.envs.process import ProcessSettings
from runner.system.failures import cause_of

_CALLS = ("start", "reset", "reset_some", "step", "step_alone", "save", "load", "close")


class SecondCopyError(RunError):
    """A copy could be made, and another beside it could not."""


class EnvFactory:
    """Calls `make` for each copy, in the env's own `settings` of the process."""

    def __init__(self, make: Callable[[], Any], agent_normalises: bool = True) -> None:
        self._make, self._agent_normalises = make, agent_normalises
        self._made = 0
        self.settings = ProcessSettings()

    def __call__(self) -> Any:
        token = AGENT_NORMALISES.set(self._agent_normalises)
        try:
            made = self.settings.make(self._make)
        except Exception as error:
            if self._made != 1:
                raise
            fix = "Each copy needs a process: set env.workers to env.copies."
            raise SecondCopyError(f"A second copy of the env cannot be made ({cause_of(error)}).\n{fix}") from error
        finally:
            AGENT_NORMALISES.reset(token)
        self._made += 1
        return made

    def game(self) -> Any:
        """One game, for a caller that steps it itself."""
        self.settings.guard(game := self(), ("reset", "step", "render", "close"))
        return game

    def guarded(self, copies: Any) -> Any:
        """Libraries that Runner knows leave the process alone, and are spared the time that watching it takes."""
        if copies.uses_globals or self.settings:
            self.settings.guard(copies, [name for name in _CALLS if hasattr(copies, name)])
        return copies
