"""What a tracker implements, so that the uploader and `runner sync` can feed it."""

import abc
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Protocol

import runner
from runner import provisional


class Sync(Protocol):
    """One run folder's copy in a tracker."""

    def update(self) -> None:
        """Send what the tracker lacks. It may be called at any time, also before the folder exists."""

    def close(self) -> None:
        """No update follows."""


class Destination(abc.ABC):
    """Where runs are sent. A subclass is a frozen dataclass of JSON values, and its module imports no library."""

    #: The tracker's name in messages, and that of its callback, its library and its extra.
    tracker: ClassVar[str]
    callback: ClassVar[str]
    #: Something that the user should be told once about this choice.
    note: str = ""

    @classmethod
    @abc.abstractmethod
    def load(cls) -> None:
        """Configure and import the tracker's library. A training process never calls this."""

    @abc.abstractmethod
    def sync(self, folder: runner.RunFolder) -> Sync: ...

    @abc.abstractmethod
    def how_to_open(self, folders: Sequence[Path]) -> str | None:
        """The command or the address that shows these runs, if there is one yet."""

    @property
    def title(self) -> str:
        return self.tracker

    @property
    def background_seconds(self) -> float:
        """How long the uploader may go on after the command has ended. If 0, being late is a fault."""
        return 600.0

    def describe(self, error: Exception) -> str:
        """A fault in one line."""
        return " ".join(provisional.redact(str(error) or repr(error)).split())[:500]

    def is_unreachable(self, error: Exception) -> bool:
        """Whether the fault would be the same for every run."""
        return False


def common_folder(folders: Iterable[Path]) -> str:
    """The folder that holds all of these, as a word of a command."""
    return shlex.quote(provisional.shown_path(os.path.commonpath(list(folders))))
