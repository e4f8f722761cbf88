"""The command line's `KEY=VALUE` words, read with Hydra's grammar into one more document."""

import functools
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from runner.config.documents import MOST_DEPTH, TEXT_KEYS, Document, beyond_limits
from runner.errors import InputError, suggest
from runner.registry import KINDS, SEVERAL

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
            set_dotted(arguments.document.values, key, parse_value(key, text))
            arguments.document.places[key] = COMMAND_LINE
    return arguments


def parse_override(word: str) -> Override | None:
    """Hydra's reading of one word, or None if its grammar has none, as for a path with spaces or accents."""
    try:
        return _parser().parse_override(word)
    except (HydraException, RecursionError):
        return None


def parse_value(key: str, text: str) -> Any:
    if re.sub(r"^behaviours\.[^.]+\.", "", key) in TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        return text
    if max(itertools.accumulate((it in "[{(") - (it in "]})") for it in text), default=0) > MOST_DEPTH:
        raise beyond_limits(key)
    override = parse_override(f"key={text}")
    if override is not None and not override.is_sweep_override():
        return override.value()
    if override is not None and key in KINDS:
        fix = f"To select several, write {key}=[{text}]" if key in SEVERAL else "To try each, add -m"
        raise InputError(f"{key}={text} names more than one. {fix}")
    if text.startswith("[") and text.endswith("]") and not any(mark in text[1:-1] for mark in "[]{}"):
        return [item.strip() for item in text[1:-1].split(",")]
    return text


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
    return OverridesParser.create()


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
