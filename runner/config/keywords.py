"""Python's keyword arguments as the words of a command line, each written so that it reads back as the value given."""

import contextlib
import json
import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString

from runner.config import compose as composing
from runner.config.arguments import parse_value
from runner.config.interpolation import escaped
from runner.core.ambiguity import other_reading
from runner.core.credentials import variables
from runner.core.errors import InputError
from runner.core.intervals import Interval
from runner.core.schedules import Schedule
from runner.identity.naming import name_of_code
from runner.parts.base import Declared
from runner.parts.config import Config

#: By the name of a base class, the family that steps such envs.
_FAMILIES = {"Env": "gym", "VectorEnv": "vector", "ParallelEnv": "pettingzoo", "AECEnv": "pettingzoo"}
_BARE = re.compile(r"(?!(true|false|null)$)[a-z_/][\w./:-]*", re.ASCII | re.IGNORECASE)
_NAMING = ("name", "_target_")


def compose(words: Sequence[str] = (), folders: Sequence[Path] = (), **settings: Any) -> Config:
    """The checked config for a command line and keywords. `folders` are searched before `./conf` and Runner's own."""
    return composing.compose(as_words([words] if isinstance(words, str) else words, settings), folders)


def as_words(words: Sequence[object], settings: Mapping[str, Any], family: str | None = None) -> list[str]:
    """`words`, and then a word for each setting. `family` is that of a stored env, whose other settings are to stay."""
    found = [str(word) for word in words]
    for key, value in settings.items():
        if key == "callbacks" and not isinstance(value, Mapping):
            found += [f"+callbacks={name}" for name in _callback_names(value)]
        else:
            value = _env(value, family) if key == "env" else _evaluator(value) if key == "evaluator" else value
            found += _words(key, _plain(value, key))
    _refuse_rebinding(settings.get("evaluator"), found)
    return found


def env_maker(value: Any) -> Any:
    """The class or function in a value for `env`, if it has one that is no part."""
    node = value if isinstance(value, Mapping) else {"name": value}
    return next((it for key in (*_NAMING, "id") if callable(it := node.get(key)) and not _is_part(it)), None)


def _callback_names(callbacks: Any) -> Sequence[str]:
    names = [callbacks] if isinstance(callbacks, str) else callbacks
    if not isinstance(names, Sequence) or not all(isinstance(it, str) for it in names):
        raise InputError(
            "Only runner.train takes objects as callbacks, in a list. Give names, or a class with its arguments:\n"
            'callbacks={"mine": {"_target_": MyCallback}}'
        )
    return names


def _env(value: Any, family: str | None) -> Any:
    """What makes an env is the `id` of a family."""
    node = dict(value) if isinstance(value, Mapping) else {"name": value}
    if (maker := env_maker(value)) is None or maker is node.get("id"):
        return value
    bases = [it.__name__ for it in getattr(getattr(maker, "func", maker), "__mro__", ())]
    wanted = next((_FAMILIES[it] for it in bases if it in _FAMILIES), family or "gym")
    own = {key: it for key, it in node.items() if key not in _NAMING}
    return ({} if wanted == family else {"name": wanted}) | {"id": maker} | own


def _evaluator(value: Any) -> Any:
    """Its env is of the run's family."""
    if not isinstance(value, Mapping) or env_maker(value.get("env")) is None:
        return value
    return {**value, "env": {key: it for key, it in _env(value["env"], None).items() if key != "name"}}


def _refuse_rebinding(evaluator: Any, words: Sequence[str]) -> None:
    """An evaluator's env gets the run's `kwargs`, which would replace a partial's own."""
    maker = env_maker(evaluator.get("env")) if isinstance(evaluator, Mapping) else None
    for name in getattr(maker, "keywords", ()):
        if any(word.lstrip("+").startswith(f"env.kwargs.{name}=") for word in words):
            raise InputError(
                f"env.kwargs.{name} would replace the {name} that the evaluator's env has bound.\n"
                f'Bind it in both, or give evaluator={{"env": {{"kwargs": {{"{name}": ...}}}}}}'
            )


def _plain(value: Any, key: str, is_argument: bool = False) -> Any:
    """As YAML would hold it. An argument goes on to the user's code, which would get a name in place of an object."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        # Widening a float32 would turn 0.1 into 0.10000000149.
        value = float(str(value)) if value.dtype.kind == "f" else value.item()
    is_argument = is_argument or "kwargs" in key.split(".")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike):
        return _literal(os.fspath(value), key)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Schedule | Interval):
        return value.plain()
    if isinstance(value, Mapping):
        return _mapping(value, key, is_argument)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(item, f"{key}.{index}", is_argument) for index, item in enumerate(value)]
    kind = type(value).__name__
    if is_argument:
        raise InputError(
            f"{key} is an argument of the type {kind}, which a config cannot hold.\n"
            f"Bind it to what takes it: functools.partial(MyClass, {key.rpartition('.')[2]}=...)"
        )
    if isinstance(value, np.ndarray):
        return _plain(value.tolist(), key)
    # A torch module can be called too.
    if callable(value) and (isinstance(value, type) or not hasattr(value, "state_dict")):
        return {"_target_": name_of_code(value)} if _is_part(value) else name_of_code(value)
    if callable(value) or hasattr(value, "reset") or hasattr(value, "state_dict"):
        env = getattr(value, "unwrapped", value)
        fix = repr(env.spec.id) if getattr(env, "spec", None) else type(env).__name__
        raise InputError(
            f"{key} is an instance of {kind}, and Runner makes its own: for each copy, evaluation and resume.\n"
            f"Give its class, or a function that makes one, as in {key.removesuffix('.name')}={fix}"
        )
    raise InputError(f"{key} is a {kind}. A setting is a number, text, a path, a list, a dict, a class or a function.")


def _mapping(node: Mapping[Any, Any], key: str, is_argument: bool) -> dict[Any, Any]:
    code = None if is_argument else next((it for it in _NAMING if callable(node.get(it))), None)
    # Beside a part's name stand its settings. Beside a wrapper's, a network's or an optimiser's, its arguments.
    calls = not _is_part(node[code]) if code else key.rpartition(".")[0].endswith("wrappers")
    plain = {}
    for name, item in node.items():
        if name == code:
            plain["_target_" if _is_part(item) else name] = name_of_code(item)
        else:
            plain[_plain(name, key, True)] = _plain(item, f"{key}.{name}", is_argument or calls)
    return plain


def _is_part(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Declared)


def _literal(text: str, key: str) -> str:
    """A stored config gives these two a meaning that no escape takes away."""
    if text == "???" or variables(text):
        raise InputError(f"{key} cannot be the text {text}. For its meaning in a config, give the word '{key}={text}'")
    return escaped(text)


def _words(key: str, value: Any) -> Iterator[str]:
    """A word for each leaf where the keys allow it, so that a dict changes only what it names."""
    simple = r"[^\W\d]\w*" if "kwargs" in key.split(".") else r"[^\W\d][\w.-]*"
    if isinstance(value, dict) and value and all(isinstance(it, str) and re.fullmatch(simple, it) for it in value):
        for name, item in value.items():
            yield from _words(key if name == "name" and "." not in key else f"{key}.{name}", item)
        return
    # Hydra's grammar has no quoted keys. A mapping that needs them is read as YAML.
    for quote in (_for_hydra, _for_yaml):
        with contextlib.suppress(InputError):
            if str(parse_value(key, text := _written(value, quote))) == str(value):
                yield f"{key}={text}"
                return
    raise InputError(f"{key} cannot be written in a config: {value!r}")


def _written(value: Any, quote: Callable[[str], str]) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(key, quote)}: {_written(it, quote)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_written(it, quote) for it in value) + "]"
    if isinstance(value, float):
        return re.sub("(?=inf|nan)", ".", repr(value)) if quote is _for_yaml else repr(value)
    return quote(value) if isinstance(value, str) else json.dumps(value)


def _for_hydra(text: str) -> str:
    return text if _BARE.fullmatch(text) and not other_reading(text) else QuotedString(text, Quote.single).with_quotes()


def _for_yaml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
