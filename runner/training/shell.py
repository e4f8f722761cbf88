"""The shell that Enter opens in a training terminal. Like every other way to steer, it only leaves requests.

It is asked between advances and never blocks, so it takes no line from a debugger in the user's own code.
"""

import contextlib
import os
import select
import sys
from typing import Any

from runner.core.errors import suggest
from runner.storage.folder import RunFolder
from runner.storage.requests import Action, leave_request

PROMPT = "runner> "
COMMANDS = {
    "status": "show how far the run has come",
    "eval": "score the policy as it is now, which does not change the run",
    "save": "write a checkpoint",
    "continue": "go on training",
    "stop": "save and exit; the same command resumes the run",
    "help": "show this list",
}
_ACTIONS: dict[str, Action] = {"eval": "eval", "save": "save", "continue": "resume", "stop": "stop"}


class Shell:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.open = False
        #: What was typed and is not yet dealt with, and the request whose outcome is to be shown.
        self._lines: list[str] = []
        self._asked: Action | None = None

    def listen(self, paused: bool) -> None:
        """Show the outcome of the last request, which the run has obeyed by now, and take the next line."""
        self._lines += _typed_lines()
        if paused and (self._asked or not self.open) and in_foreground():
            self._report(self._asked)
        self._asked = None
        if not self._lines:
            return
        word = self._lines[0].strip().lower()
        if self.open:
            self._lines.pop(0)
            self._command(word)
        elif word in COMMANDS or not self._lines.pop(0).strip():
            self._ask("pause")
        else:
            _write(f"note: {word} was not run. Press Enter to pause and open the shell.\n")

    def close(self) -> None:
        """The run is about to go on or to stop."""
        if self.open and self._asked is None:
            _write("\n")
        self.open, self._asked = False, None

    def _command(self, word: str) -> None:
        if word in _ACTIONS:
            self._ask(_ACTIONS[word])
            return
        if word == "status":
            _write(f"{_status(self.folder.record)}\n")
        elif word == "help":
            _write("".join(f"  {name:<9} {meaning}\n" for name, meaning in COMMANDS.items()))
        elif word:
            _write(f"There is no command {word}.{suggest(word, COMMANDS) or ' Type help to see them.'}\n")
        _write(PROMPT)

    def _ask(self, action: Action) -> None:
        leave_request(self.folder.dir, action, "the shell")
        self._asked = action

    def _report(self, action: Action | None) -> None:
        record = self.folder.record
        if not self.open:
            self.open = True
            _write(f"Commands: {', '.join(COMMANDS)}\n")
        elif action == "save":
            _write(f"Saved at step {record['steps']:,} in {os.path.relpath(self.folder.checkpoints)}\n")
        elif action == "eval":
            _write(f"{_describe_evaluation(record['eval_on_request'])}\n")
        _write(PROMPT)


def in_foreground() -> bool:
    """Whether standard input is this process's terminal, and reading it would not suspend a background job."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, ValueError, AttributeError):
        return False


def _describe_evaluation(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"The evaluation failed: {result['error']}"
    if result["mean"] is None:
        return ", ".join(f"{key} {value:.4g}" for key, value in result["metrics"].items())
    returns = result["returns"]
    return f"return {result['mean']:.4g}, from {min(returns):.4g} to {max(returns):.4g}, over {len(returns)} episodes"


def _typed_lines() -> list[str]:
    with contextlib.suppress(OSError):
        if in_foreground() and select.select([sys.stdin], [], [], 0)[0]:
            return os.read(sys.stdin.fileno(), 4096).decode(errors="replace").splitlines()
    return []


def _status(record: dict[str, Any]) -> str:
    score = "" if record["recent_return"] is None else f", recent return {record['recent_return']:.4g}"
    return (
        f"{record['stage']} {record['progress']:.0%}: {record['steps']:,} steps, {record['episodes']:,} episodes, "
        f"{record['updates']:,} updates in {record['seconds']['total']:.1f} s{score}"
    )


def _write(text: str) -> None:
    """To the terminal that is typed in, wherever the run's own output goes."""
    with contextlib.suppress(OSError):
        if in_foreground():
            with open(os.ctermid(), "w", encoding="utf-8") as terminal:
                terminal.write(text)
