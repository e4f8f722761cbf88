"""The command line's `KEY=VALUE` words, read with Hydra's grammar into one more document."""

import functools
import itertools
import math
import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from runner.config.hydra_keys import FOLDER_KEYS
from runner.core.ambiguity import other_reading, refuse_split_numbers
from runner.core.constructors import code_path
from runner.core.documents import MOST_DEPTH, TEXT_KEYS, Document, beyond_limits, parse_document
from runner.core.errors import InputError, suggest
from runner.parts.registry import Registry
from runner.parts.shipped import BUNDLES

COMMAND_LINE = "the command line"
#: The word that leaves the user's primary config out.
NO_PRIMARY = "--config-name="

_OVERRIDE = re.compile(r"(\+{0,2}|~)([\w?/][\w.?/@-]*)(?:=(.*))?", re.DOTALL)
_FLAGS = {"-cp": "--config-path", "-cn": "--config-name", "-cd": "--config-dir", "--now": "--now"}
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")

_parser = functools.cache(OverridesParser.create)


@dataclass
class Arguments:
    document: Document = field(default_factory=lambda: Document({}))
    #: Names added to and removed from the keys that select several parts.
    added: dict[str, list[str]] = field(default_factory=dict)
    removed: dict[str, list[str]] = field(default_factory=dict)
    #: The keys that `+` has declared.
    own: set[str] = field(default_factory=set)
    #: The keys that `~` deletes, each with the text of the value that it must have, if one is given.
    deleted: dict[str, str | None] = field(default_factory=dict)
    #: Overrides of Hydra's groups and of the user's own, which Hydra is given as they are.
    for_hydra: list[str] = field(default_factory=list)
    #: By its index, the dotted keys that are given for an entry of `stages`. Hydra cannot merge those into a list.
    of_stages: dict[int, dict[str, Any]] = field(default_factory=dict)
    unclear_of_stages: dict[str, str] = field(default_factory=dict)


def split_words(words: Sequence[str]) -> tuple[list[str], Path | None, list[str]]:
    """The flags, each as one word `--flag=VALUE`; the experiment file; and the overrides."""
    flags, file, overrides, rest = [], None, [], iter(words)
    for word in rest:
        flag, has_value, value = word.partition("=")
        match = _OVERRIDE.fullmatch(word)
        if (flag := _FLAGS.get(flag, flag)) in _FLAGS.values():
            if (given := value if has_value else next(rest, None)) is None:
                raise InputError(f"{flag} needs a value. See: runner --help")
            flags.append(f"{flag}={given}")
        elif word.lower().endswith((".yaml", ".yml")) and (not has_value or os.path.isfile(word)):
            file = _experiment_file(word, file)
        elif match and (has_value or match[1] == "~"):
            overrides.append(word)
        else:
            file = _experiment_file(word, file)
    return flags, file, overrides


def parse_overrides(words: Sequence[str], registry: Registry, groups: Container[str] = ()) -> Arguments:
    """`groups` are the user's own config groups."""
    arguments, keys = Arguments(), registry.keys
    document = arguments.document
    for match in filter(None, map(_OVERRIDE.fullmatch, words)):
        sign, key, text = match.groups()
        if sign == "~" and text is None and key.rpartition(".")[0] in registry.several:
            key, _, text = key.partition(".")
        if key.startswith("stages."):
            index, _, inner = key.removeprefix("stages.").partition(".")
            if not (index.isdecimal() and inner) or sign == "~" or (sign == "+" and inner in registry.several):
                raise InputError(f"{match[0]} cannot be read. Give a stage's number and a value: stages.0.steps=100")
            value = parse_value(key, text, arguments.unclear_of_stages, registry)
            arguments.of_stages.setdefault(int(index), {})[inner] = value
        elif key in groups or re.match(r"[^.]*[/@]", key):
            if sign == "+" and not key.startswith("hydra/"):
                # Hydra would put the group last of all, where it would beat the values on the command line.
                document.values.setdefault("defaults", []).append({key: parse_value(key, text)})
            else:
                arguments.for_hydra.append(match[0])
        elif key in registry.several and sign in ("+", "~") and text is not None:
            names = parse_value(key, text, registry=registry)
            changes = arguments.added if sign == "+" else arguments.removed
            changes.setdefault(key, []).extend(map(str, names if isinstance(names, list) else [names]))
        elif sign == "~" and key not in (*registry.several, *registry.optional, *BUNDLES):
            if key in keys or key.startswith("hydra."):
                raise InputError(f"{key} cannot be removed. Set it to a value instead.")
            arguments.deleted[key] = text
        else:
            arguments.own |= {key} if "+" in sign else set()
            for earlier in (document.unclear, document.places, arguments.deleted):
                earlier.pop(key, None)
            value = None if sign == "~" else parse_value(key, text, document.unclear, registry)
            set_dotted(document.values, key, value, keys)
            document.places[key] = COMMAND_LINE
    return arguments


def parse_override(word: str) -> Override | None:
    """Hydra's reading of one word, or None if its grammar has none, as for a path with spaces or accents."""
    try:
        return _parser().parse_override(word)
    except (HydraException, RecursionError):
        return None


def parse_value(key: str, text: str, unclear: dict[str, str] | None = None, registry: Registry | None = None) -> Any:
    """`unclear` gains what could be read in another way, as a document's does."""
    unclear = {} if unclear is None else unclear
    is_text = re.sub(r"^behaviours\.[^.]+\.", "", key) in (*TEXT_KEYS, *FOLDER_KEYS)
    if is_text and text != "null" and not text.startswith(("'", '"')):
        return text
    if max(itertools.accumulate((it in "[{(") - (it in "]})") for it in text), default=0) > MOST_DEPTH:
        raise beyond_limits(key)
    for listed in re.findall(r"\[[^][]*\]", unquoted := _QUOTED.sub("''", text)):
        refuse_split_numbers(listed, key)
    override = parse_override(f"key={text}")
    if override is not None and not override.is_sweep_override():
        unclear |= _unclear(key, override.value(), unquoted)
        return override.value()
    if override is not None and registry and key in registry.keys:
        fix = f"To select several, write {key}=[{text}]" if key in registry.several else "To try each, add -m"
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
    """`text` is as it was typed, without what stood in quotes."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: it for inner, item in items for name, it in _unclear(f"{key}.{inner}", item, text).items()}
    written = f"{value:.3f}" if isinstance(value, float) and math.isfinite(value) else value
    is_written = isinstance(written, str) and re.search(rf"(?<![\w.]){re.escape(written)}(?![\w.])", text)
    # Here `none` is a name, as in preset=none. An env that wants no text there refuses it.
    return {key: written} if is_written and written != "none" and other_reading(written) else {}


def set_dotted(values: dict[str, Any], key: str, value: Any, parts: Container[str] = ()) -> None:
    """Set a dotted key. A bare name and settings for one of `parts` become one mapping, with the name in `name`."""
    *branches, leaf = key.split(".")
    if len(branches) > MOST_DEPTH:
        raise beyond_limits(f"{key[:40]}...")
    for branch in branches:
        if not isinstance(values.setdefault(branch, {}), dict):
            values[branch] = {"name": values[branch]}
        values = values[branch]
    # A class may be named before or after its arguments.
    of_class = bool({"agent", "updater"} & set(branches[-1:]))
    if of_class and isinstance(value, dict) and code_path(values.get(leaf)) and "_target_" not in value:
        values[leaf] = {"name": values[leaf]}
    if isinstance(values.get(leaf), dict) and (
        leaf in parts or isinstance(value, dict) or (of_class and code_path(value))
    ):
        values[leaf].update(value if isinstance(value, dict) else {"name": value})
    else:
        values[leaf] = value


def delete_dotted(tree: Any, key: str, text: str | None) -> bool:
    """Hydra's `~key` and `~key=value`. Returns whether the key was there."""
    for name in key.split("."):
        holder, names = tree, range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
        if (found := next((it for it in names if str(it) == name), None)) is None:
            return False
        tree = holder[found]
    if text is not None and tree != parse_value(key, text):
        raise InputError(f"{key} cannot be removed, because it is {tree} and not {text}.")
    del holder[found]
    return True


def code_hint(word: str) -> str:
    """How to name a Python file that was given as a bare word, or nothing for any other word."""
    match = re.fullmatch(r"([^=]+\.py)(:\w+)?", word)
    if match is None:
        return ""
    plugin = "" if match[2] else f", and for a plugin's agent, plugins=[{word}] agent=NAME"
    return f" For an env, give env={match[1]}{match[2] or ':CLASS'}{plugin}"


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
