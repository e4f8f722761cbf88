"""Making the object that a `Constructor` setting names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from runner.core.constructors import Constructor
from runner.core.errors import InputError, suggest
from runner.parts.registry import Registry

T = TypeVar("T")


def resolve(named: Constructor, key: str, registry: Registry) -> Any:
    """The class. The registry imports only code that the user has named, and never on a stored file's word."""
    return registry.get(key.rpartition(".")[2], named.target).cls


def parameters_by_name(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    found = inspect.signature(function).parameters.items()
    return {name: it for name, it in found if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)}


def refuse_other_base(function: Any, base: type, key: str, target: str) -> None:
    if not callable(function) or (isinstance(function, type) and not issubclass(function, base)):
        raise InputError(f"{key}={target} is no subclass of {base.__module__}.{base.__name__}.")


def construct(function: Any, base: type[T], key: str, named: Constructor, *first: Any, advice: str = "") -> T:
    """`function(*first, **named.arguments)`, with one error that names the setting for whatever goes wrong."""
    refuse_other_base(function, base, key, named.target)
    known = dict(list(parameters_by_name(function).items())[len(first) :])
    takes_any = any(it.kind is it.VAR_KEYWORD for it in inspect.signature(function).parameters.values())
    if not takes_any and (unknown := next((it for it in named.arguments if it not in known), None)):
        hint = suggest(str(unknown), known, f"{key}.") or f" It takes: {', '.join(known) or 'none'}"
        raise InputError(f"{key}.{unknown} is not an argument of {named.target}.{hint}")
    if lacking := [name for name, it in known.items() if it.default is it.empty and name not in named.arguments]:
        wanted = " ".join(f"{key}.{name}=VALUE" for name in lacking)
        raise InputError(f"{key}={named.target} lacks an argument. Give {wanted}{advice}")
    try:
        made = function(*first, **_like_defaults(named.arguments, known))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{key}={named.target} cannot be made. {type(error).__name__}: {error}") from error
    if not isinstance(made, base):
        raise InputError(f"{key}={named.target} gives a {type(made).__name__}, which is no {base.__name__}.")
    return made


def _like_defaults(arguments: Mapping[str, Any], known: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """A config has no tuples, and torch refuses a whole number in some places where the default is a float."""

    def like(default: Any, value: Any) -> Any:
        if isinstance(default, tuple) and isinstance(value, list):
            return tuple(like(next(iter(default), None), item) for item in value)
        return float(value) if isinstance(default, float) and type(value) is int else value

    return {name: like(known[name].default, it) if name in known else it for name, it in arguments.items()}
