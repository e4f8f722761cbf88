"""The real command, in a process that freezes itself at drawn moments so that a fault can be set upon it there.

It is forked from this process, which has imported torch and run no tensor code. That saves 3 s a launch.
"""

import contextlib
import os
import random
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import psutil

import runner.cli.main
import runner.config.compose
import runner.runs.launch
from runner.system.workers import die_with

#: A save makes this many calls of `fsync` and `replace`, and a launch at least this many before its first step.
_IN_A_SAVE, _IN_A_START = 8, 7
_PATIENCE = 300


class Tripwire:
    """Freezes its process as a launch starts, in a save, or after some CPU time, wherever the code then is."""

    def __init__(self, seed: float, moments: int) -> None:
        """The name of each moment is written to the descriptor `moments`."""
        self.rng, self.moments = random.Random(seed), moments
        #: The number of the latest call, within the start or the save.
        self.calls = -1
        self._draw(1)
        if self.rng.random() < 0.15:
            self.saves, self.at = -1, self.rng.randrange(_IN_A_START)
        os.fsync, os.replace = self._watched(os.fsync), self._watched(os.replace)
        signal.signal(signal.SIGPROF, lambda *_: self._freeze())

    def _draw(self, saves: int) -> None:
        """After `saves` have ended, freeze at the call `at` of the next, or by a timer if that is None."""
        # A save's first call comes before the workers are asked for their state.
        self.saves, self.at = saves, self.rng.choice([*[None] * 4, 0, *self.rng.sample(range(1, _IN_A_SAVE), 2)])

    def _watched(self, call: Callable[..., None]) -> Callable[..., None]:
        def watched(*arguments: Any, **options: Any) -> None:
            stack = _stack()
            if "save" in stack:
                # A save begins by flushing the metrics.
                begins = sys._getframe(1).f_code.co_name == "flush"
                self.calls = 0 if begins else self.calls + 1
                if self.saves == 0 and self.calls == self.at:
                    self._freeze()
            elif "_start" in stack:
                self.calls += 1
                if self.saves == -1 and self.calls == self.at:
                    self._freeze()
            call(*arguments, **options)
            if "save" in stack and self.calls == _IN_A_SAVE - 1:
                self._saved()

        return watched

    def _saved(self) -> None:
        self.saves = max(0, self.saves - 1)
        if self.saves == 0 and self.at is None and not signal.getitimer(signal.ITIMER_PROF)[0]:
            signal.setitimer(signal.ITIMER_PROF, self.rng.uniform(0.001, 0.04))

    def _freeze(self) -> None:
        stack = _stack()
        if "_start" not in stack and "drive" not in stack:
            return
        moment = "saving" if "save" in stack else "training" if "drive" in stack else "starting"
        # One whole save lies between two faults, so that a run gets on, and has met each before the next.
        self._draw(2 if moment == "saving" else 1)
        os.write(self.moments, moment.encode())
        os.kill(os.getpid(), signal.SIGSTOP)


def _stack() -> set[str]:
    """The names of the running functions of `runner.training`."""
    frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return {code.co_name for code in frames if "/runner/training/" in code.co_filename}


class Launch:
    def __init__(self, words: Sequence[str], log: Path, seed: float | None = None) -> None:
        """Without a seed it never freezes."""
        self.status: int | None = None
        self._moments, moments = os.pipe()
        output, written = os.pipe()
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            _be_command(words, written, seed, moments)
        for descriptor in (moments, written):
            os.close(descriptor)
        os.set_blocking(output, False)
        # Through a pipe, which no full disk can stop.
        self.process, self.log, self._output, self.said = psutil.Process(pid), log, output, ""

    def next_moment(self, meanwhile: Callable[[], None] = lambda: None) -> str | None:
        """Let it go on until it freezes, and return where. None once it has ended."""
        self.process.resume()
        deadline = time.monotonic() + _PATIENCE
        while not (found := os.waitpid(self.process.pid, os.WNOHANG | os.WUNTRACED))[0]:
            if time.monotonic() > deadline:
                self.process.kill()
            self._listen()
            meanwhile()
            time.sleep(0.02)
        self._listen()
        if os.WIFSTOPPED(found[1]):
            return os.read(self._moments, 100).decode()
        self.status = os.waitstatus_to_exitcode(found[1])
        os.close(self._moments)
        os.close(self._output)
        return None

    def end(self, meanwhile: Callable[[], None] = lambda: None) -> int | None:
        while self.next_moment(meanwhile):
            pass
        return self.status

    def children(self, module: str) -> list[psutil.Process]:
        found = []
        for child in self.process.children():
            with contextlib.suppress(psutil.Error):
                found += [child] if module in " ".join(child.cmdline()) else []
        return found

    def _listen(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if text := os.read(self._output, 1 << 16).decode(errors="replace"):
                self.said += text
                with self.log.open("a") as file:
                    file.write(text)


def _be_command(words: Sequence[str], output: int, seed: float | None, moments: int) -> NoReturn:
    status = 1
    try:
        die_with(os.getppid())
        for descriptor, source in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
            os.dup2(source, descriptor)
        if seed is not None:
            Tripwire(seed, moments)
        sys.argv[1:] = words
        runner.cli.main.main()
    except SystemExit as exit:
        status = int(exit.code or 0)
    finally:
        os._exit(status)
