"""Requests to stop or to save, which the driver obeys at the next boundary."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from runner.core.errors import tell
from runner.core.notebook import in_notebook

#: Seconds that a signal waits for a boundary. After that the run exits on its last checkpoint.
PATIENCE = 10


class Interrupted(KeyboardInterrupt):
    """A signal ended the launch."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return ["KeyboardInterrupt: run the cell again to resume."]


def interrupt(number: int, frame: FrameType | None) -> None:
    """A signal's handler while there is nothing to save."""
    raise Interrupted(number)


class Control:
    #: In a sweep's job, its own `PATIENCE`. A scheduler and the sweep may each signal it, so a second changes nothing.
    job_patience: int | None = None

    def __init__(self) -> None:
        #: Why the launch should stop, once it should.
        self.stop_reason: str | None = None
        self.save_wanted = False
        self.signal: int | None = None
        self._heard = False

    def stop_for(self, number: int) -> None:
        """For a signal, which may have come to another process of the run."""
        self.signal, self.stop_reason = number, signal.Signals(number).name

    @contextlib.contextmanager
    def hearing_signals(self) -> Iterator[None]:
        """The first SIGINT or SIGTERM asks for a stop. A second exits at once, or in a notebook ends the cell."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
        before = [signal.getsignal(number) for number in numbers]
        for number in numbers[:2]:
            signal.signal(number, self._on_signal)
        try:
            yield
        finally:
            self.reached_boundary()
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def reached_boundary(self) -> None:
        """Saving may take as long as it needs."""
        if self.signal is not None:
            signal.alarm(0)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._heard:
            if self.job_patience:
                return
            # Ending a kernel would lose all that its user has computed.
            if in_notebook():
                raise Interrupted(number)
            _write_unbuffered("\nExiting at once. The last checkpoint stands.\n")
            os._exit(128 + number)
        self._heard = True
        self.stop_for(number)
        signal.signal(signal.SIGALRM, self._give_up)
        signal.alarm(self.job_patience or PATIENCE)
        if number == signal.SIGINT and not (in_notebook() or self.job_patience):
            _write_unbuffered("\nSaving at the next boundary. Press Ctrl-C again to exit at once.\n")

    def _give_up(self, number: int, frame: FrameType | None) -> None:
        seconds = self.job_patience or PATIENCE
        tell(f"No boundary came within {seconds} s of the signal. The last checkpoint stands.", "warning")
        raise Interrupted(self.signal or number)


def _write_unbuffered(text: str) -> None:
    """A signal may arrive in the middle of a buffered write, or while a progress bar has hidden the cursor."""
    with contextlib.suppress(OSError):
        os.write(2, ("\x1b[?25h" if os.isatty(2) else "").encode() + text.encode())
