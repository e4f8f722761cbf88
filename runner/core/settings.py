"""Settings are dataclasses. Each field states its default, meaning and range once; values are checked against it.

The checks are not a library's. They read what people type: `study=5` is text, and `yes`, `Tanh`, `none` and `1_000` are
a truth value, a choice, null and a number. msgspec refuses each of those, and pydantic adds 0.1 s to every start.
"""

import copy
import dataclasses
import functools
import json
import math
import re
import types
import typing
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal, TypeVar

from runner.core.constructors import Constructor
from runner.core.errors import InputError, suggest
from runner.core.intervals import Interval
from runner.core.schedules import Schedule

T = TypeVar("T")

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_UNSAID = {"meaning": "", "low": None, "high": None, "identity": True, "initial": False}
_WANTED = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


class UnknownSettingError(InputError):
    """A key that the settings class does not have."""


def setting(
    default: Any,
    meaning: str = "",
    *,
    low: float | None = None,
    high: float | None = None,
    identity: bool = True,
    initial: bool = False,
) -> Any:
    """Declare a field of a settings dataclass.

    `default` is written as a user would write it. `low` and `high` are inclusive, and apply to each item of a list
    and to all rates of a schedule. `identity=False` says that the value cannot change the trained weights.
    `initial=True` says that it is read only when a run starts, so that `continue_from` cannot change it.
    An inherited field that is given no new meaning keeps all that was said of it and is not said anew.
    """
    given = {"meaning": meaning, "low": low, "high": high, "identity": identity, "initial": initial}
    metadata = {key: it for key, it in given.items() if it != _UNSAID[key]}
    return dataclasses.field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)


def declaration(cls: type, name: str) -> Mapping[str, Any]:
    """What `setting` said of a field, from this class back to the nearest that gave it a meaning."""
    said: dict[str, Any] = {}
    for base in cls.__mro__:
        if field := getattr(base, "__dataclass_fields__", {}).get(name):
            said = {**field.metadata, **said}
        if "meaning" in said:
            break
    return _UNSAID | said


def defaults(cls: type) -> dict[str, Any]:
    """The default of each field that has one, as written."""
    found = {}
    for field in dataclasses.fields(cls):
        if field.default_factory is not dataclasses.MISSING:
            found[field.name] = to_plain(field.default_factory())
        elif field.default is not dataclasses.MISSING:
            found[field.name] = to_plain(field.default)
    return found


@functools.cache
def field_types(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def choices(hint: Any) -> tuple[Any, ...]:
    """The values of a type that has only a few."""
    return (True, False) if hint is bool else typing.get_args(hint) if typing.get_origin(hint) is Literal else ()


def takes_text(hint: Any) -> bool:
    """Whether a value of this type may hold any text, and not only numbers or one of a few words."""
    origin = typing.get_origin(hint) or hint
    if origin in (list, tuple, typing.Union, types.UnionType) and typing.get_args(hint):
        return any(map(takes_text, typing.get_args(hint)))
    return origin not in (bool, int, float, type(None), Literal, Schedule, Interval, ...)


def constructor_fields(cls: type) -> list[str]:
    """The settings that name a class."""
    return [name for name, hint in field_types(cls).items() if Constructor in (hint, *typing.get_args(hint))]


def written(value: Any) -> str:
    """A plain value as a user would type it."""
    return value if isinstance(value, str) and value else json.dumps(value, separators=(",", ":"))


def build_settings(cls: type[T], values: Mapping[str, Any] | None = None, key: str = "", owner: str = "") -> T:
    """Make `cls` from plain values over its defaults. `key` and `owner` say where they stand, for errors."""
    prefix = f"{key}." if key else ""
    hints = field_types(typing.cast(Any, cls))
    given = defaults(cls) | dict(values or {})
    for name in given:
        if name not in hints:
            hint = suggest(str(name), hints, prefix)
            if not hint and "kwargs" in hints:
                hint = f" An argument of your own is given as {prefix}kwargs.{name}"
            raise UnknownSettingError(f"{prefix}{name} is not a setting of {owner or key}.{hint}")
    checked = {}
    for field in dataclasses.fields(typing.cast(Any, cls)):
        where = prefix + field.name
        if field.name not in given:
            raise InputError(f"{where} has no default. Give it with {where}=VALUE")
        try:
            checked[field.name] = _convert(hints[field.name], given[field.name], where)
            declared = declaration(cls, field.name)
            _check_range(checked[field.name], declared["low"], declared["high"])
        except ValueError as wanted:
            shown = given[field.name]
            hint = "" if "list" in str(hints[field.name]) else _other_reading(shown, where)
            raise InputError(f"{where} must be {wanted}, not {shown!r}.{hint}") from None
    return cls(**checked)


def default_values(settings: Any, cls: Any = None) -> dict[str, Any]:
    """The defaults of these settings, in the plain form that their values take. `cls` is their class, or a base."""
    cls = cls or type(settings)
    lacking = {name: to_plain(getattr(settings, name)) for name in field_types(cls).keys() - defaults(cls).keys()}
    return {name: value for name, value in to_plain(build_settings(cls, lacking)).items() if name not in lacking}


def to_plain(value: Any) -> Any:
    """The inverse of `build_settings`: values as YAML and JSON hold them."""
    if isinstance(value, Schedule | Interval | Constructor):
        return value.plain()
    if dataclasses.is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value


def _other_reading(value: Any, key: str) -> str:
    """What may have been meant by a value with commas, or by a span such as 0-4."""
    if (span := re.fullmatch(r"([0-9]{1,9})(?:-|\.\.)([0-9]{1,9})", str(value))) and int(span[1]) < int(span[2]):
        start = f"{int(span[1])}," if int(span[1]) else ""
        return f" To try each, give -m '{key}=range({start}{int(span[2]) + 1})'"
    if isinstance(value, list) and len(value) > 1 and all(isinstance(item, int | float) for item in value):
        return f" To try each, give {key}={','.join(map(str, value))} and add -m."
    if not isinstance(value, str) or "," not in value:
        return ""
    if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", value):
        return f" Write it as {value.replace(',', '_')}"
    point = f" As one number it is written {value.replace(',', '.')}" if re.fullmatch(r"-?0,[0-9]+", value) else ""
    return f" To try several values, add -m.{point}"


def _convert(hint: Any, value: Any, key: str) -> Any:
    """Return `value` as a `hint`, or raise a ValueError that describes what is wanted."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any:
        return value
    if origin in (typing.Union, types.UnionType):
        return _convert_union(arguments, value, key)
    if origin is Literal:
        for option in arguments:
            if str(option).lower() == str(value).lower():
                return option
        raise ValueError("one of " + ", ".join(map(str, arguments)))
    if origin in (list, tuple):
        if not isinstance(value, list | tuple):
            raise ValueError("a list, such as [a,b]")
        item_hint = arguments[0] if arguments else Any
        try:
            return origin(_convert(item_hint, item, f"{key}.{index}") for index, item in enumerate(value))
        except ValueError as wanted:
            raise ValueError(f"a list in which each item is {wanted}") from None
    if hint in (Schedule, Interval):
        return hint.parse(value)
    if hint is Constructor:
        return Constructor.parse(value, key)
    if origin is dict or dataclasses.is_dataclass(hint):
        if not isinstance(value, Mapping):
            raise ValueError("a mapping, such as {name: value}")
        if origin is not dict:
            return build_settings(hint, value, key)
        item_hint = arguments[1] if arguments else Any
        names = [_convert(arguments[0] if arguments else Any, name, key) for name in value]
        try:
            items = [_convert(item_hint, item, f"{key}.{name}") for name, item in value.items()]
        except ValueError as wanted:
            raise ValueError(f"a mapping in which each value is {wanted}") from None
        return dict(zip(names, items, strict=True))
    if hint not in _WANTED:
        raise InputError(f"{key} is declared as {hint}, which a config cannot hold. Declare it as text or a number.")
    return _convert_scalar(hint, value)


def _convert_union(options: tuple[Any, ...], value: Any, key: str) -> Any:
    if type(None) in options and (value is None or str(value).lower() in ("none", "null")):
        return None
    if type(value) in options and not isinstance(value, float):
        return value
    wanted = []
    for option in options:
        if option is not type(None):
            try:
                return _convert(option, value, key)
            except ValueError as error:
                wanted.append(str(error))
    raise ValueError(" or ".join(wanted))


def _convert_scalar(hint: type, value: Any) -> Any:
    if value is None or isinstance(value, Mapping | list):
        raise ValueError(_WANTED[hint])
    try:
        if hint is str:
            return str(value)
        if hint is bool:
            return _TRUTH[str(value).lower()]
        number = float(value)
        if isinstance(value, bool) or not math.isfinite(number) or (hint is int and not number.is_integer()):
            raise ValueError
        # A float holds whole numbers exactly only up to 2**53.
        return number if hint is float else int(Decimal(str(value).strip()))
    except (KeyError, ValueError, TypeError, ArithmeticError):
        raise ValueError(_WANTED[hint]) from None


def _check_range(value: Any, low: float | None, high: float | None) -> None:
    if isinstance(value, Schedule):
        value = value.levels
    for number in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(number, int | float):
            continue
        if (low is not None and number < low) or (high is not None and number > high):
            if low is not None and high is not None:
                raise ValueError(f"from {low} to {high}")
            raise ValueError(f"at least {low}" if high is None else f"at most {high}")
