"""The two errors that Runner reports without a traceback, and help with wording them."""

import difflib
import importlib
import sys
from collections.abc import Iterable
from types import ModuleType

from runner.core.credentials import redact as redact
from runner.core.notebook import in_notebook


class _RedactedError(Exception):
    def __init__(self, message: str = "") -> None:
        super().__init__(redact(str(message)))

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class InputError(_RedactedError):
    """A mistake in what the user gave. The message names the cause and the fix. Exit status 2."""


class RunError(_RedactedError):
    """A run cannot go on, for a cause that the message states in full. Exit status 1."""


def suggest(name: str, options: Iterable[str], prefix: str = "") -> str:
    """Return " Did you mean ...?" with the option nearest to `name`, or nothing if none is near."""
    by_lower = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {prefix}{by_lower[nearest[0]]}?" if nearest else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed. It comes with the extra '{extra}'.\n"
            f"From Runner's checkout, run: pip install '.[{extra}]'"
        ) from error


class Hushed:
    """The labels of the messages that this process leaves to another, as every rank leaves its notes to the first."""

    labels: tuple[str, ...] = ()


def tell(message: str, label: str = "") -> None:
    """Write a message to standard error, or in a notebook only warnings and errors. A closed stream stops no run."""
    if label in Hushed.labels:
        return
    lead = f"{label}: " if label else ""
    stream = sys.stdout if label in ("", "note") and in_notebook() else sys.stderr
    try:
        if stream is not None:
            stream.write(lead + redact(message).replace("\n", "\n" + " " * len(lead)) + "\n")
            stream.flush()
    except (OSError, ValueError):
        pass
