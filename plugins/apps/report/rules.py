"""What a report is asked for: by flags, or by a file that is kept with the paper."""

import contextlib
import fnmatch
import json
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from matplotlib import colors

import runner
from runner import InputError, provisional, setting

from .entries import Entry

#: In inches. A column is that of ICML, and a little under those of IEEE and AAAI.
_WIDTHS = {"column": 3.25, "page": 7.0}
_INCHES = {"in": 1.0, "cm": 1 / 2.54, "mm": 1 / 25.4, "pt": 1 / 72.27}


@dataclass(frozen=True)
class Match:
    """Some runs: those of a group or a task by its usual name, or those that have some settings."""

    text: str
    #: Each is KEY=VALUE, or the name of an agent or an env.
    words: tuple[str, ...]

    def fit(self, entry: Entry, names: Sequence[str]) -> float:
        """0 if the run is not among them, and otherwise the higher the more exactly they are described."""
        if self.text in names:
            return math.inf
        return len(self.words) if all(_has(entry, word) for word in self.words) else 0


@dataclass(frozen=True)
class Rule:
    """A name for a group or a task. `place` is its file and line."""

    name: str
    place: str
    matches: tuple[Match, ...]
    colour: str | None = None
    range: tuple[float, float] | None = None


@dataclass
class Options:
    metric: str | None = setting(None, "What curves and scores measure, such as eval/success.")
    score: str | None = setting(None, "What scores measure, if not the same as the curves.")
    lower_is_better: bool = setting(False, "The score is a cost.")
    smooth: int = setting(1, "Each point of a curve is the mean of so many, centred on it.", low=1, high=51)
    band: Literal["range", "interval"] | None = setting(None, "Around curves. By default the range below ten seeds.")
    width: str = setting("page", "Of figures: column, page, or a length such as 8.5cm.")
    font: str | None = setting(None, "Of figures, such as STIXGeneral, which is like Times.")
    ylabel: str | None = setting(None, "The name of the curves' metric.")
    same_task: list[str] = setting([], "Keys that tell groups apart, and not tasks.")


@dataclass
class Rules:
    options: Options = field(default_factory=Options)
    roots: list[Path] = field(default_factory=list)
    out: Path | None = None
    groups: list[Rule] = field(default_factory=list)
    tasks: list[Rule] = field(default_factory=list)
    leave_out: list[Rule] = field(default_factory=list)
    #: By task, the scores at which its scale begins and ends.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def inches(self) -> float:
        width = self.options.width
        found = re.fullmatch(r"([0-9]+\.?[0-9]*) *(in|cm|mm|pt)", width)
        inches = float(found[1]) * _INCHES[found[2]] if found else _WIDTHS.get(width, 0)
        if not 2 <= inches <= 30:
            raise InputError(f"width must be column, page, or from 2in to 30in in in, cm, mm or pt, not {width}.")
        return inches


def read_rules(file: Path | None, flags: Mapping[str, Any]) -> Rules:
    """Flags beat the file. Its paths lead from its own folder."""
    if file is None:
        return Rules(provisional.build_settings(Options, flags, owner="a report"))
    document = provisional.read_document(file)
    values = dict(document.values)

    def place(key: str) -> str:
        return document.places.get(key, str(file))

    def named(section: str, extra: str) -> list[Rule]:
        given = values.pop(section, None) or {}
        # A list gives only the order.
        if isinstance(given, list) and all(isinstance(it, str) for it in given):
            given = dict.fromkeys(given)
        if not isinstance(given, dict):
            raise InputError(f"{place(section)}: {section} takes a line 'NAME: KEY=VALUE ...' for each, with no dash.")
        return [
            _rule(name, it, document.places.get(f"{section}.{name}", place(section)), extra)
            for name, it in given.items()
        ]

    def paths(key: str) -> list[Path]:
        return [file.parent / Path(str(it)).expanduser() for it in _listed(values.pop(key, None))]

    for key in values.keys() - set(known := ["runs", "out", "groups", "tasks", "leave_out", *vars(Options())]):
        hint = runner.suggest(key, known) or f" These are: {', '.join(known)}"
        raise InputError(f"{place(key)}: {key} is not a key of a report's rules.{hint}")
    groups, tasks, roots, out = named("groups", "colour"), named("tasks", "range"), paths("runs"), paths("out")
    where = place("leave_out")
    left = [Rule("leave_out", where, (_match(it, where),)) for it in _listed(values.pop("leave_out", None))]
    values["same_task"] = _listed(values.get("same_task"))
    try:
        options = provisional.build_settings(Options, {**values, **flags}, owner="a report")
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    ranges = {it.name: it.range for it in tasks if it.range}
    return Rules(options, roots, out[0] if out else None, groups, tasks, left, ranges)


def read_range(ends: Any, where: str) -> tuple[float, float]:
    try:
        low, high = map(float, ends.split(":") if isinstance(ends, str) else ends)
    except (ValueError, TypeError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{where} must give LOW:HIGH with LOW below HIGH, such as -500:-70")
    return low, high


def _rule(name: Any, given: Any, place: str, extra: str) -> Rule:
    if not (isinstance(name, str) and name.strip()):
        raise InputError(f"{place}: this name does not read as text. Put it in quotes.")
    rest = dict(given) if isinstance(given, dict) else {"match": given}
    rest = {"colour" if key == "color" else key: it for key, it in rest.items()}
    extras: dict[str, Any] = {}
    if extra in rest:
        extras[extra] = (_colour if extra == "colour" else read_range)(rest.pop(extra), f"{place}: {extra}")
    alternatives, settings = _listed(rest.pop("match", None)), _match(rest, place).words if rest else ()
    matches = [_match(it, place) for it in alternatives or [rest or name]]
    if alternatives and settings:
        matches = [Match(shlex.join(it.words + settings), it.words + settings) for it in matches]
    return Rule(name, place, tuple(matches), **extras)


def _match(given: Any, place: str) -> Match:
    if isinstance(given, dict) and given:
        flat = provisional.flatten(given)
        words = [f"{key}={it if isinstance(it, str) else json.dumps(it)}" for key, it in flat.items()]
        return Match(" ".join(words), tuple(words))
    if not (isinstance(given, str) and given.strip()):
        raise InputError(f"{place}: {given} names no runs. Write settings, such as: agent=ppo preset=none")
    try:
        return Match(given, tuple(shlex.split(given)))
    except ValueError:
        return Match(given, tuple(given.split()))


def _colour(value: Any, where: str) -> str:
    if not (isinstance(value, str) and colors.is_color_like(value)):
        raise InputError(f"{where} must be a name such as teal, or a code in quotes such as '#D55E00', not {value}.")
    return colors.to_hex(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _has(entry: Entry, word: str) -> bool:
    key, has_value, wanted = word.partition("=")
    if not has_value:
        return word in (entry.group.partition(" ")[0], entry.task.partition(" ")[0], entry.values.get("env.id"))
    # As on the command line, env=my_env.py:MyEnv is short for env.id.
    keys = [it for it in (key, f"{key}.name", f"{key}.part", f"{key}.id") if entry.shown(it) is not None]
    texts = [*(entry.shown(it) or "" for it in keys), *(str(entry.values[it]) for it in keys if it in entry.values)]
    # A rule's `agent.name` is only that of its function.
    texts += [Path(entry.agent_part).name] * (key == "agent")
    if wanted in texts or ("*" in wanted and fnmatch.filter(texts, wanted)):
        return True
    with contextlib.suppress(InputError):
        return any(entry.values.get(it, ...) == provisional.parse_value(key, wanted) for it in keys)
    return False
