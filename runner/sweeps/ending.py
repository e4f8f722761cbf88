"""How a job's launch ended."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from runner.storage.archive import write_json


@dataclass(frozen=True)
class Ending:
    """`lost` means that the job's host went away, through no fault of the job. The sweep starts it again.

    A `stopped` job has an `error` if something other than Runner stopped it. The sweep then fails.
    """

    dir: Path
    status: Literal["finished", "stopped", "failed", "lost"]
    error: str = ""
    #: Whether the error is a mistake in the input.
    refused: bool = False

    def write(self, file: Path) -> None:
        """For a launcher whose jobs answer through the shared disk. The file does not outlast the sweep."""
        write_json(file, vars(self) | {"dir": str(self.dir)})

    @classmethod
    def read(cls, file: Path) -> Self:
        values = json.loads(file.read_bytes())
        return cls(**values | {"dir": Path(values["dir"])})
