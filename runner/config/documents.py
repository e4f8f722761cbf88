"""YAML as people write it: in any encoding, with numbers in any spelling, and with the line of every key."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from runner.errors import InputError

MOST_BYTES = 4 << 20
MOST_VALUES = 200_000
MOST_DEPTH = 32

_MARKS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)")
_FLOAT = re.compile(r"[-+]?(([0-9]+(_[0-9]+)*\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_PACKAGE = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)


@dataclass
class Document:
    """A mapping, with the place of each dotted key and the package that its Hydra header names."""

    values: dict[str, Any]
    places: dict[str, str] = field(default_factory=dict)
    package: str | None = None


def read_document(path: str | Path) -> Document:
    path = Path(path).expanduser()
    text = _read_text(path)
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        tab = "\t" in "".join(text.splitlines()[line : line + 1])
        raise InputError(f"{path}:{line + 1}: {'YAML takes no tabs. Use spaces' if tab else error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML, or is nested too deeply: {error}") from None
    reader = _Reader(path)
    values = {} if root is None else reader.read(root, ())
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold keys and values, such as 'agent: ppo', with a space after the colon.")
    header = _PACKAGE.search(text)
    return Document(values, reader.places, header[1] if header else None)


def as_yaml(value: Any) -> str:
    """Text that `read_document` reads back as `value`."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True).removesuffix("...\n")


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        misread = tag.endswith(":str") and not isinstance(_scalar(value), str)
        return super().represent_scalar(tag, value, "'" if misread else style)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES >> 20} MB, the limit for a config file.")
    try:
        return data.decode(next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 (at byte {error.start}). Save it as UTF-8.") from None


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.places: dict[str, str] = {}
        self.count = 0

    def read(self, node: yaml.Node, keys: tuple[str, ...]) -> Any:
        self.count += 1
        if self.count > MOST_VALUES or len(keys) > MOST_DEPTH:
            raise InputError(
                f"{self.path} expands to more than {MOST_VALUES:,} values or {MOST_DEPTH} levels, a config's limits."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        return node.value if getattr(node, "style", None) else _scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, keys: tuple[str, ...]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{self.path}:{key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a name.")
            dotted, found = ".".join((*keys, key.value)), self.read(value, (*keys, key.value))
            if dotted in self.places:
                raise InputError(f"{place}: {dotted} is given twice. Remove this one or that at {self.places[dotted]}.")
            if key.value == "<<" and isinstance(found, dict):
                merged |= found
            else:
                own[key.value] = found
                self.places[dotted] = place
        return merged | own


def _scalar(text: str) -> Any:
    """Unlike YAML 1.1, this reads `1e6` as a number, and leaves `off`, `no`, `007` and `1:30` as text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text) and len(text) < 100:
        return int(text)
    return float(text.replace(".inf", "inf")) if _FLOAT.fullmatch(text) or text in (".inf", "-.inf") else text
