"""The command line's `KEY=VALUE` words, read with Hydra's grammar into one more document."""

import functools
import itertools
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException

from runner.core.ambiguity import other_reading, refuse_split_numbers
from runner.core.documents import MOST_DEPTH, TEXT_KEYS, Document, beyond_limits, parse_document
from runner.core.errors import InputError, suggest
from runner.parts.registry import KINDS, SEVERAL

COMMAND_LINE = "the command line"

_ASSIGNMENT = re.compile(r"(\+{0,2}|~)([\w?/-][\w.?/@-]*)=(.*)", re.DOTALL)


@dataclass
class Arguments:
    file: Path | None = None
    document: Document = field(default_factory=lambda: Document({}))
    #: Names added to and removed from the keys that select several parts.
    added: dict[str, list[str]] = field(default_factory=dict)
    removed: dict[str, list[str]] = field(default_factory=dict)
    #: Overrides of Hydra's own config and of the user's own groups, which Hydra is given as they are.
    for_hydra: list[str] = field(default_factory=list)


def parse_arguments(words: Sequence[str], groups: Sequence[str] = ()) -> Arguments:
    """`groups` are the user's own config groups."""
    arguments = Arguments()
    for word in words:
        match = _ASSIGNMENT.fullmatch(word)
        if match is None or (word.lower().endswith((".yaml", ".yml")) and Path(word).is_file()):
            arguments.file = _experiment_file(word, arguments.file)
            continue
        sign, key, text = match.groups()
        if re.split(r"[./@]", key)[0] == "hydra" or key in groups:
            arguments.for_hydra.append(word)
        elif key in SEVERAL and sign in ("+", "~"):
            names = parse_value(key, text)
            changes = arguments.added if sign == "+" else arguments.removed
            changes.setdefault(key, []).extend(map(str, names if isinstance(names, list) else [names]))
        elif sign == "~":
            raise InputError(
                f"{word}: ~ removes a part from one of {', '.join(SEVERAL)}. Set {key} to a value instead."
            )
        else:
            arguments.document.unclear.pop(key, None)
            set_dotted(arguments.document.values, key, parse_value(key, text, arguments.document.unclear))
            arguments.document.places[key] = COMMAND_LINE
    return arguments


def parse_override(word: str) -> Override | None:
    """Hydra's reading of one word, or None if its grammar has none, as for a path with spaces or accents."""
    try:
        return _parser().parse_override(word)
    except (HydraException, RecursionError):
        return None


def parse_value(key: str, text: str, unclear: dict[str, str] | None = None) -> Any:
    """`unclear` gains what could be read in another way, as a document's does."""
    unclear = {} if unclear is None else unclear
    if re.sub(r"^behaviours\.[^.]+\.", "", key) in TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        return text
    if max(itertools.accumulate((it in "[{(") - (it in "]})") for it in text), default=0) > MOST_DEPTH:
        raise beyond_limits(key)
    for listed in re.findall(r"\[[^][]*\]", re.sub(r"'[^']*'|\"[^\"]*\"", "''", text)):
        refuse_split_numbers(listed, key)
    override = parse_override(f"key={text}")
    if override is not None and not override.is_sweep_override():
        unclear |= _unclear(key, override._value, text)
        return override.value()
    if override is not None and key in KINDS:
        fix = f"To select several, write {key}=[{text}]" if key in SEVERAL else "To try each, add -m"
        raise InputError(f"{key}={text} names more than one. {fix}")
    if text.startswith("[") and text.endswith("]") and not any(mark in text[1:-1] for mark in "[]{}'\""):
        items = enumerate(text[1:-1].split(","))
        return [parse_value(f"{key}.{index}", item.strip(), unclear) for index, item in items]
    if override is None and text[:1] + text[-1:] in ("{}", "[]"):
        return _parse_as_yaml(key, text, unclear)
    unclear |= _unclear(key, text, text)
    return text


def _parse_as_yaml(key: str, text: str, unclear: dict[str, str]) -> Any:
    """Hydra's grammar has no quoted keys, as in {'1':5} or JSON, and no accents."""
    try:
        document = parse_document(f"value: {text}", Path(key))
    except InputError:
        raise InputError(
            f"{key}={text} is neither a list nor a mapping that can be read.\n"
            "Write one as [1, 2] or {a: 1, 'b': 2}, with a space after each colon. If it is text, put it in quotes."
        ) from None
    unclear |= {key + name.removeprefix("value"): written for name, written in document.unclear.items()}
    return document.values["value"]


def _unclear(key: str, value: Any, text: str) -> dict[str, str]:
    """`value` is Hydra's, in which quoted text is no `str`."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: it for inner, item in items for name, it in _unclear(f"{key}.{inner}", item, text).items()}
    written = f"{value:.3f}" if isinstance(value, float) and math.isfinite(value) else value
    is_written = isinstance(written, str) and re.search(rf"(?<![\w.]){re.escape(written)}(?![\w.])", text)
    # Here `none` is a name, as in preset=none. An env that wants no text there refuses it.
    return {key: written} if is_written and written != "none" and other_reading(written) else {}


def set_dotted(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A bare name and settings for the same part become one mapping, with the name in `name`."""
    *branches, leaf = key.split(".")
    if len(branches) > MOST_DEPTH:
        raise beyond_limits(f"{key[:40]}...")
    for branch in branches:
        if not isinstance(values.setdefault(branch, {}), dict):
            values[branch] = {"name": values[branch]}
        values = values[branch]
    if isinstance(values.get(leaf), dict) and (leaf in KINDS or isinstance(value, dict)):
        values[leaf].update(value if isinstance(value, dict) else {"name": value})
    else:
        values[leaf] = value


def code_hint(word: str) -> str:
    """How to name a Python file that was given as a bare word, or nothing for any other word."""
    match = re.fullmatch(r"([^=]+\.py)(:\w+)?", word)
    if match is None:
        return ""
    plugin = "" if match[2] else f", and for a plugin's agent, plugins=[{word}] agent=NAME"
    return f" For an env, give env={match[1]}{match[2] or ':CLASS'}{plugin}"


@functools.cache
def _parser() -> OverridesParser:
    functions = create_functions()
    hydras_sort = functions.functions["sort"]

    def sort(*values: Any, reverse: bool = False, **named: Any) -> Any:
        given = [*values, *named.values()]
        if len(given) == 1 and isinstance(given[0], RangeSweep):
            return _sorted_range(given[0], reverse)
        return hydras_sort(*values, reverse=reverse, **named)

    functions.functions["sort"] = sort
    return OverridesParser(functions)


def _sorted_range(sweep: Any, reverse: bool) -> Any:
    """Hydra turns a range round at its stop, which gives other values unless the step divides it."""
    start, stop, step = (Decimal(str(it)) for it in (sweep.start, sweep.stop, sweep.step))
    if (step < 0) == reverse:
        return sweep
    number = float if any(isinstance(it, float) for it in (sweep.start, sweep.stop, sweep.step)) else int
    last = start + (math.ceil((stop - start) / step) - 1) * step
    return replace(sweep, start=number(last), stop=number(start - step), step=number(-step))


def _experiment_file(word: str, earlier: Path | None) -> Path:
    path = Path(os.path.expanduser(word))
    if not word.lower().endswith((".yaml", ".yml")):
        raise InputError(f"{word} is neither KEY=VALUE nor a .yaml file.{code_hint(word) or ' See: runner --help'}")
    if not path.is_file():
        nearby = [str(path.with_name(other.name)) for other in path.parent.glob("*.y*ml")]
        raise InputError(f"There is no file {word}.{suggest(word, nearby)}")
    if earlier is not None:
        raise InputError(
            f"Both {earlier} and {word} are given. A run takes one file; it can list others in `defaults`."
        )
    return path
