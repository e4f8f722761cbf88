"""YAML as people write it: with numbers in any spelling, and with the line of every key."""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from runner.core.ambiguity import other_reading, refuse_split_numbers
from runner.core.errors import InputError

MOST_BYTES = 4 << 20
MOST_VALUES = 200_000
MOST_DEPTH = 32

#: Keys whose values are names and paths, even where they look like numbers.
TEXT_KEYS = ("root", "study", "label", "run_dir", "init_from", "continue_from")

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS: dict[str, Any] = {"true": True, "false": False, "null": None, "~": None, "": None}
_WORDS |= {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_DIGITS = r"[0-9]+(_[0-9]+)*"
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*|0[xX][0-9a-fA-F]+)")
_FLOAT = re.compile(rf"[-+]?(({_DIGITS}\.({_DIGITS})?|\.{_DIGITS})([eE][-+]?[0-9]+)?|{_DIGITS}[eE][-+]?[0-9]+)")
#: What comes along unseen when text is copied from a page.
_UNSEEN = re.compile(r"[\xa0\xad\u2000-\u200f\u202f\u2060\u3000]")
#: As in {colour: #1f77b4}.
_HIDES_A_BRACKET = re.compile(r"[:,] +(#\w+)[^#]*[}\]]")
_PACKAGE = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)


@dataclass
class Document:
    """A mapping, with the place of each dotted key and the package that its Hydra header names."""

    values: dict[str, Any]
    places: dict[str, str] = field(default_factory=dict)
    package: str | None = None
    #: By dotted key, the unquoted values that could be read in another way, as they are written.
    unclear: dict[str, str] = field(default_factory=dict)
    #: Whether a plugin has made it from a file in another format. As in a preset, a setting may then have no effect.
    translated: bool = False


def read_document(path: str | Path) -> Document:
    path = Path(path).expanduser()
    return parse_document(read_text(path), path)


def parse_document(text: str, path: Path) -> Document:
    """`path` is what errors call the text."""
    try:
        _check_events(text, path)
        root = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):
            raise beyond_limits(path) from None
        # A key that lacks its colon is found out only on the next line, and an open bracket at the file's end.
        at_end = error.problem_mark is not None and error.problem_mark.line >= len(text.splitlines())
        early = error.context_mark is not None and (at_end or "simple key" in str(error.context))
        mark = error.context_mark if early else error.problem_mark
        line = mark.line if mark else 0
        written = "".join(text.split("\n")[line : line + 1])
        _refuse_unseen(written, path, line)
        problem = "YAML takes no tabs. Use spaces" if "\t" in written else f"{error.context or ''} {error.problem}"
        opened = error.context_mark.line if error.context_mark else line
        if hidden := _HIDES_A_BRACKET.search("".join(text.split("\n")[opened : opened + 1])):
            line = opened
            problem = f"# begins a comment, which hides the rest of the line. Write '{hidden[1]}' in quotes"
        raise InputError(f"{path}:{line + 1}: {problem.strip()}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not YAML: {error}") from None
    reader = _Reader(path, text)
    values = None if root is None else reader.read(root, ())
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold keys and values, such as 'agent: ppo', with a space after the colon.")
    header = _PACKAGE.search(text)
    return Document(values or {}, reader.places, header[1] if header else None, reader.unclear)


def read_experiment(path: Path) -> Document:
    """An empty file is more likely unsaved or cut off than a wish for the defaults."""
    document = read_document(path)
    if not document.values:
        raise InputError(f"{path} gives no setting. Write some, such as 'agent: ppo', or leave the file out.")
    return document


def as_yaml(value: Any) -> str:
    """Text that `read_document` reads back as `value`."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True).removesuffix("...\n")


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        misread = tag.endswith(":str") and (
            not isinstance(scalar(value), str) or _UNSEEN.search(value) or other_reading(value)
        )
        # PyYAML folds this line break into a space, unless it is escaped.
        return super().represent_scalar(tag, value, '"' if "\x85" in value else "'" if misread else style)


def read_text(path: Path) -> str:
    """A file that someone wrote, with plain line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES >> 20} MB, the limit for a config file.")
    try:
        # The library takes UTF-8, and UTF-16 with a byte-order mark. Given bytes, it decodes and checks them all.
        text: str = yaml.reader.Reader(data).buffer[:-1]
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        if error.encoding == "unicode" and error.character:
            code = f"U+{error.character:04X}"
            raise InputError(f"{path}:{line}: text cannot hold the control character {code}. Remove it.") from None
        raise InputError(f"{path}:{line}: this is not UTF-8 or marked UTF-16. Save the file as UTF-8.") from None
    # Files that were joined have a mark in the middle.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def beyond_limits(what: object) -> InputError:
    limits = f"{MOST_VALUES:,} values, {MOST_DEPTH} levels or {MOST_BYTES >> 20} MB"
    return InputError(f"{what} expands to more than {limits}, a config's limits.")


def _check_events(text: str, path: Path) -> None:
    """Before anything is built: libyaml's composer would overflow the stack on deep nesting."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, _LOADER)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH + 1 or count > 3 * MOST_VALUES:
            raise beyond_limits(path)
        if tag := getattr(event, "tag", None):
            line = event.start_mark.line if event.start_mark else 0
            raise InputError(
                f"{path}:{line + 1}: the tag {tag.replace('tag:yaml.org,2002:', '!!')} is not read. "
                "Remove it, or put the value in quotes if it is text."
            )


def _refuse_unseen(text: str, path: Path, lines_before: int) -> None:
    if found := _UNSEEN.search(text):
        letter = f"{unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"
        raise InputError(f"{path}:{lines_before + 1}: this line has an invisible {letter}. Type it again.")


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.places: dict[str, str] = {}
        self.unclear: dict[str, str] = {}
        self.count = self.letters = 0

    def read(self, node: yaml.Node, keys: tuple[str, ...]) -> Any:
        self.count += 1
        self.letters += len(node.value)
        if self.count > MOST_VALUES or len(keys) > MOST_DEPTH or self.letters > MOST_BYTES:
            raise beyond_limits(self.path)
        if isinstance(node, yaml.SequenceNode):
            if node.flow_style:
                written = self.text[node.start_mark.index : node.end_mark.index]
                refuse_split_numbers(written[written.find("[") :], f"{self.path}:{node.start_mark.line + 1}")
            return [self.read(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        if getattr(node, "style", None):
            return node.value
        _refuse_unseen(node.value, self.path, node.start_mark.line)
        if other_reading(node.value):
            self.unclear[re.sub(r"\.<<(\.[0-9]+)?", "", ".".join(keys))] = node.value
        value = scalar(node.value)
        return node.value if value is not None and len(keys) == 1 and keys[0] in TEXT_KEYS else value

    def _mapping(self, node: yaml.MappingNode, keys: tuple[str, ...]) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        for key, value in node.value:
            place = f"{self.path}:{key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a name.")
            if not key.style:
                _refuse_unseen(key.value, self.path, key.start_mark.line)
            if node.flow_style and not self.text[key.end_mark.index : key.end_mark.index + 80].lstrip().startswith(":"):
                raise InputError(
                    f"{place}: {key.value} stands in braces as a key without a value.\n"
                    "Put a space after each colon, write numbers as 9.81 or 10_000, and quote text that has a comma."
                )
            # Those at the top are always names, and OmegaConf takes no null.
            name = scalar(key.value) if keys and not key.style else None
            name = key.value if name is None else name
            dotted, found = ".".join((*keys, str(name))), self.read(value, (*keys, str(name)))
            if name in own or (dotted in self.places and isinstance(name, str) and name not in map(str, own)):
                earlier = self.places.get(dotted, place)
                raise InputError(f"{place}: {dotted} is given twice. Remove this one or that at {earlier}.")
            bases = found if isinstance(found, list) else [found]
            if key.value == "<<" and not key.style and all(isinstance(base, dict) for base in bases):
                merged |= {name: item for base in reversed(bases) for name, item in base.items()}
            else:
                own[name] = found
                self.places[dotted] = place
        return merged | own


def scalar(text: str) -> Any:
    """Unlike YAML 1.1, this reads `1e6` as a number, and leaves `off`, `no`, `007` and `1:30` as text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text) and len(text) < 100:
        return int(text, 0)
    return float(text) if _FLOAT.fullmatch(text) else text
