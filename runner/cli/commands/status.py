"""List every run under a folder as running, paused, stopped, finished, failed or dead."""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.cli.parsing import Parser
from runner.core.errors import InputError, tell
from runner.storage.folder import RunFolder, no_runs_under

_COLOURS = {"running": 36, "paused": 33, "stopped": 33, "finished": 32, "failed": 31, "dead": 31}
_HEADERS = ("state", "steps", "done", "training", "evaluation", "time", "run")
_COPIED = ("steps", "progress", "recent_return", "weights_sha256", "host", "updated", "error")


def main(words: Sequence[str]) -> None:
    parser = Parser("status", __doc__)
    parser.add_argument("root", nargs="?", metavar="ROOT", help="a root, a study or one run (default: runs)")
    parser.add_argument("--json", action="store_true", help="print a JSON list with one object a run")
    options = parser.read(words)
    root = Path((options.root or "runs").removeprefix("root=")).expanduser()
    if options.root and not root.is_dir():
        raise InputError(no_runs_under(root))
    runs = [_facts(folder) for folder in RunFolder.under(root)]
    if options.json:
        print("[" + ",\n ".join(map(json.dumps, runs)) + "]")
    elif runs:
        print(_table(runs, colour=sys.stdout is not None and sys.stdout.isatty() and "NO_COLOR" not in os.environ))
    else:
        tell(no_runs_under(root))


def _facts(folder: RunFolder) -> dict[str, Any]:
    """One damaged run must not hide the others, so it is listed as failed, with the cause."""
    facts: dict[str, Any] = {"dir": os.path.relpath(folder.dir), "status": "failed"}
    facts |= dict.fromkeys((*_COPIED, "eval_mean", "eval_capped", "seconds"))
    try:
        status, record = folder.state, folder.record
        scores = {
            "eval_mean": (record.get("eval") or {}).get("mean"),
            "eval_capped": (record.get("eval") or {}).get("capped"),
            "seconds": record.get("seconds", {}).get("total"),
        }
        return facts | {"status": str(status)} | {key: record.get(key) for key in _COPIED} | scores
    except InputError as error:
        return facts | {"error": str(error)}


def _table(runs: list[dict[str, Any]], colour: bool) -> str:
    """Laid out by hand: Rich takes over a second for a thousand rows."""
    rows = [_HEADERS, *map(_cells, runs)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(_HEADERS) - 1)]
    lines = []
    for state, *numbers, name in rows:
        lead = state.ljust(widths[0])
        lead = f"\x1b[{_COLOURS.get(state, 1)}m{lead}\x1b[0m" if colour else lead
        lines.append("  ".join([lead, *map(str.rjust, numbers, widths[1:]), name]))
    counts = ", ".join(f"{count:,} {state}" for state, count in Counter(run["status"] for run in runs).most_common())
    return "\n".join([*lines, "", f"{len(runs):,} run{'s' * (len(runs) != 1)}: {counts}"])


def _cells(run: dict[str, Any]) -> tuple[str, ...]:
    cut = f" ({run['eval_capped']} cut short)" if run["eval_capped"] else ""
    score = _number(run["eval_mean"], ".4g") + cut if run["status"] == "finished" else "-"
    cause = f"  {str(run['error']).splitlines()[0][:160]}" if run["error"] else ""
    name = "".join(letter if letter.isprintable() else "?" for letter in run["dir"] + cause)
    numbers = (_number(run["steps"], ","), _number(run["progress"], ".0%"), _number(run["recent_return"], ".4g"))
    return run["status"], *numbers, score, _duration(run["seconds"]), name


def _number(value: Any, form: str) -> str:
    return format(value, form) if isinstance(value, int | float) else "-"


def _duration(seconds: Any) -> str:
    if not isinstance(seconds, int | float):
        return "-"
    return f"{seconds // 3600:.0f}:{seconds % 3600 // 60:02.0f}:{seconds % 60 // 1:02.0f}"
