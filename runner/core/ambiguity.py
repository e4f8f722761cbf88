"""Values that can be read in two ways. Where a setting's type does not decide between them, they are refused."""

import dataclasses
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from runner.core.errors import InputError
from runner.core.intervals import Interval
from runner.core.settings import field_types

_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null", "nil": "null"}
_WORDS |= {"inf": ".inf", "+inf": ".inf", "-inf": "-.inf", "infinity": ".inf", "nan": ".nan"}
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.000")
_NUMBER = re.compile(
    r"[-+\u2212\u2013]?([0-9][0-9.]*(,[0-9.]+)+([eE][-+]?[0-9]+)?|[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]+)?"
    r"|[0-9]{1,3}(\.[0-9]{3})+\.000)|[\u2212\u2013][0-9.eE-]+|[0-9.]+[eE]\u2212[0-9]+"
)
_TUPLE = re.compile(r"\((\s*[-+0-9.eE]+\s*,)+\s*[-+0-9.eE]*\s*\)")
_NUMBERS = re.compile(r"\[([-+0-9.,eE_\s]+)\]")


def other_reading(written: str) -> str:
    """How to write what an unquoted value may have meant instead, or nothing if it is clear."""
    as_text = f"or '{written}' in quotes if it is text"
    if written.lower() in _WORDS:
        return f"Write {_WORDS[written.lower()]}, {as_text}"
    if _THOUSANDS.fullmatch(written):
        return f"Write {written.replace('.', '_')} or {written[:-4]}"
    if _TUPLE.fullmatch(written):
        return f"Write a list as [{written[1:-1]}], {as_text}"
    if _NUMBER.fullmatch(written):
        return f"Write a number as 9.81, -1 or 10_000, a list as [9, 81], {as_text}"
    return ""


def refuse_split_numbers(written: str, place: str) -> None:
    """In `[1,024, 512]` or `[0,5, 1,5]`, a comma may belong to a number."""
    if not (listed := _NUMBERS.fullmatch(written)):
        return
    groups = re.split(r",\s+", listed[1].strip())
    padded = re.search(r"(?<![\w.])(0|[1-9][0-9]{0,2}),0[0-9]", written)
    thousands = any(re.fullmatch(r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?", it) for it in groups)
    decimals = any(re.fullmatch(r"-?[0-9],[0-9]+", it) for it in groups)
    if padded or (len(groups) > 1 and (thousands or decimals)):
        raise InputError(
            f"{place}: in {written}, a comma may be part of a number or stand between two.\n"
            "Write numbers as 1024 and 0.5, and put a space after each comma between them."
        )


def refuse_ambiguous(key: str, written: str, cls: type, values: Mapping[str, Any], path: Sequence[str]) -> None:
    """`path` leads from the settings `cls`, and from their `values`, to where `written` was given."""
    hint: Any = cls
    value: Any = values
    for name in path:
        items = value.items() if isinstance(value, Mapping) else enumerate(value if isinstance(value, list) else ())
        hint, value = _inside(hint, name), next((item for known, item in items if str(known) == name), None)
    counts = isinstance(value, float) and _THOUSANDS.fullmatch(written) and value == float(written)
    kinds = set(_options(hint))
    if (counts and kinds & {Any, int, Interval}) or (value == written and Any in kinds):
        raise InputError(f"{key} is {written}, which can be read in two ways. {other_reading(written)}.")


def refuse_twin_keys(key: str, values: Any) -> None:
    """`prices.1=5` gives the key '1', and would leave the value of a file's key 1 as it was."""
    path = key.split(".")
    for depth, name in enumerate(path):
        if not isinstance(values, Mapping):
            return
        if name in values and any(str(it).lower() == name.lower() for it in values if not isinstance(it, str)):
            owner = ".".join(path[:depth])
            raise InputError(f"{key} sets the text '{name}', and not the key {name}. Write {owner}={{{name}:VALUE}}")
        values = values.get(name)


def _options(hint: Any) -> Sequence[Any]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _inside(hint: Any, name: str) -> Any:
    for option in _options(hint):
        if dataclasses.is_dataclass(option):
            return field_types(option).get(name)  # type: ignore[arg-type]
        if (origin := typing.get_origin(option) or option) in (dict, list, tuple):
            return (typing.get_args(option) or (Any, Any))[origin is dict]
    return Any if hint is Any else None
