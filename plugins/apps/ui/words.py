"""Values as people type and read them."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner import InputError, provisional

_STATES = ("running", "paused", "waiting", "stopped", "finished", "failed", "dead")


def typed(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(typed, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{typed(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[\w./:+-]+", value, re.ASCII) and provisional.parse_value("key", value) == value:
        return value
    # In Hydra's grammar, a backslash is special only on the way to a quote.
    return "'" + re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + "\\'" * len(found[2]), value) + "'"


def split(line: str) -> list[str]:
    """A line of further settings, as a shell would split it."""
    try:
        return shlex.split(line)
    except ValueError as error:
        raise InputError(f"The further settings cannot be read: {error}.") from None


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes = int(seconds // 60)
    return f"{minutes} min {int(seconds % 60)} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def score(mean: float | None, cut: int | None) -> str:
    """An evaluation's mean, with the count of its episodes that the evaluator cut short."""
    return f"{number(mean)} ({cut:,} cut)" if cut else number(mean)


def counted(runs: Mapping[str, int]) -> str:
    """How many runs are in each state."""
    return " · ".join(f"{runs[state]:,} {state}" for state in _STATES if runs.get(state))


def tail(file: Path, most_bytes: int) -> str:
    """The end of a file."""
    try:
        with file.open("rb") as opened:
            cut = opened.seek(max(0, opened.seek(0, os.SEEK_END) - most_bytes))
            text = opened.read().decode(errors="replace")
    except OSError:
        return ""
    return (text.partition("\n")[2] if cut else text).strip()
