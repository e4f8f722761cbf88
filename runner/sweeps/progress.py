"""Each job's state: a live table in a terminal or a notebook, plain lines elsewhere, and a closing table."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from runner.core.credentials import redact
from runner.core.errors import InputError, tell
from runner.core.notebook import CellDisplay, in_notebook
from runner.sweeps.job import Job

#: In the order in which they are shown when not every job fits.
_STYLES = {
    "failed": "red",
    "running": "cyan",
    "paused": "yellow",
    "elsewhere": "magenta",
    "submitted": "dim",
    "stopped": "yellow",
    "queued": "dim",
    "finished": "green",
}
_LINE_SECONDS = 30
_CLOSING_ROWS = 60


@dataclass
class Row:
    job: Job
    state: str = "queued"
    steps: int | None = None
    progress: float | None = None
    training: float | None = None
    score: float | None = None
    #: How many episodes of the final evaluation were cut short.
    capped: int = 0

    def read(self) -> None:
        folder = self.job.folder
        with contextlib.suppress(InputError):
            record = folder.record
            self.steps, self.progress = record.get("steps"), record.get("progress")
            final = (self.state == "finished" and record["eval"]) or {}
            self.training, self.score = record.get("recent_return"), final.get("mean")
            self.capped = final.get("capped", 0)
            if self.state in ("submitted", "running", "paused") and folder.state in ("running", "paused"):
                self.state = record["status"] if record["status"] == "paused" else "running"

    def cells(self) -> list[str]:
        forms = ((self.steps, ","), (self.progress, ".0%"), (self.training, ".4g"))
        return [*("" if value is None else format(value, form) for value, form in forms), self.shown_score]

    @property
    def shown_score(self) -> str:
        return (
            "" if self.score is None else f"{self.score:.4g}" + (f" ({self.capped} cut short)" if self.capped else "")
        )


class JobProgress:
    def __init__(self, line_per_job: bool = True) -> None:
        self.rows: dict[Path, Row] = {}
        self.line_per_job = line_per_job
        self._live: Live | None = None
        self._cell = CellDisplay() if in_notebook() else None
        self._due = 0.0
        self._next_line = 0.0

    def set(self, job: Job, state: str) -> None:
        before = self.rows.get(job.dir)
        row = self.rows[job.dir] = Row(job, state)
        row.read()
        in_lines = self.line_per_job and not (self._live or self._cell)
        if before and in_lines and state in ("finished", "stopped", "failed"):
            score = f", return {row.shown_score}" if row.score is not None else ""
            tell(f"{state:8}  {job.label}{score}")

    def counts(self) -> str:
        counts = Counter(row.state for row in self.rows.values())
        return ", ".join(f"{counts[state]:,} {state}" for state in reversed(_STYLES) if counts[state])

    def refresh(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        for row in self.rows.values():
            if row.state in ("submitted", "running", "paused", "elsewhere"):
                row.read()
        if self._cell is not None:
            self._cell.show(redact(self.summary()))
        elif sys.stderr is not None and sys.stderr.isatty():
            with contextlib.suppress(OSError):
                self._draw()
        elif now >= self._next_line:
            if self._next_line:
                tell(self.counts())
            self._next_line = now + _LINE_SECONDS
        # However many folders there are, and however slow their disk, watching takes a small share of one core.
        self._due = time.monotonic() + max(0.5, 20 * (time.monotonic() - now))

    def hide(self) -> None:
        if self._cell is not None:
            self._cell.show("")
        if self._live is not None:
            with contextlib.suppress(OSError):
                self._live.stop()
        self._live = None

    def summary(self) -> str:
        width = None if sys.stderr is not None and sys.stderr.isatty() else 1000
        console = Console(stderr=True, width=width, force_jupyter=False)
        with console.capture() as capture:
            console.print(self._view(_CLOSING_ROWS))
        return "\n".join(line.rstrip() for line in capture.get().splitlines())

    def _draw(self) -> None:
        if self._live is None:
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._live.update(self._view(max(3, self._live.console.height - 5)), refresh=True)

    def _view(self, most: int) -> Group:
        rows: Sequence[Row] = list(self.rows.values())
        if hidden := max(0, len(rows) - most):
            rows = sorted(rows, key=lambda row: list(_STYLES).index(row.state))[:most]
        return Group(_table(rows), Text(self.counts() + (f" ({hidden:,} not shown)" if hidden else ""), style="bold"))


def _table(rows: Iterable[Row]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("state", no_wrap=True, min_width=9)
    for header in ("steps", "done", "training", "evaluation"):
        table.add_column(header, justify="right", no_wrap=True, min_width=len(header))
    table.add_column("job", overflow="fold")
    for row in rows:
        table.add_row(Text(row.state, _STYLES[row.state]), *row.cells(), Text(row.job.label))
    return table
