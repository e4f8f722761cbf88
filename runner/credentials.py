"""Keeping credentials out of files and messages.

A secret is the value of an environment variable with a name such as `HF_TOKEN`. A config holds `${oc.env:HF_TOKEN}` in
its place, until the settings of a part are built. The credentials inside an address are dropped.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

_NAME = (
    r"\w*(?:TOKEN|PASSWORD|PASSWD|_PASS|_PWD|PASSPHRASE|SECRET|CREDENTIALS?|_AUTH"
    r"|(?:API|ACCESS|SECRET|PRIVATE|ACCOUNT)_?KEY(?:_ID)?)(?:_?[0-9]+)?"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
#: An interpolation of a secret, with or without a default.
REFERENCE = re.compile(rf"(?<!\\)\$\{{\s*oc\.env:\s*((?i:{_NAME}))\s*(?:,[^{{}}]*)?\}}")

# A password may hold any sign, even a slash. Without one, only a web address has a credential before its @.
_USER = re.compile(
    r"(?<=://)(?:[^/\s:\[]*:(?![0-9]*/)[^\s'\",]*|[^/\s:]*:[^/\s]*)@|(?:(?<=http://)|(?<=https://))[^/\s]*@"
)
_QUERY = re.compile(r"([?&;][\w-]*(?:token|password|passwd|pwd|secret|api_?key|sig|signature)=)([^&;\s'\"]+)", re.I)

#: The secrets that a config has asked for, however weak.
_asked_for: set[str] = set()


def redact(text: str) -> str:
    """`text` without the credentials of any address, and without the environment's secrets."""
    return _without(text, _secrets(_asked_for))


def conceal(tree: Any) -> Any:
    """A config as it may be stored."""
    secrets = _secrets(set())
    return map_text(tree, lambda text: _without(text, secrets))


def is_cut(text: str) -> bool:
    """Whether `conceal` drops something from `text`, and leaves no reference from which it could be had again."""
    for value, name in _secrets(set()):
        text = _replaced(text, value, name)
    return _without(text, []) != text


def secret(name: str) -> str | None:
    """The value of a variable that a config refers to. From now on no message shows it."""
    _asked_for.add(name)
    return os.environ.get(name)


def with_references(built: Any, given: Any) -> Any:
    """Put the references in `given` back into the plain settings that were built from it."""
    if isinstance(built, dict) and isinstance(given, Mapping):
        return {key: with_references(item, given.get(key)) for key, item in built.items()}
    if isinstance(built, list) and isinstance(given, list) and len(built) == len(given):
        return list(map(with_references, built, given))
    return given if isinstance(given, str) and REFERENCE.search(given) else built


def reference_to(name: str) -> str:
    return f"${{oc.env:{name}}}"


def map_text(tree: Any, change: Callable[[str], str]) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_text(item, change) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_text(item, change) for item in tree]
    return change(tree) if isinstance(tree, str) else tree


def _secrets(also: set[str]) -> list[tuple[str, str]]:
    """Each secret with its variable's name, longest first."""
    found = [(os.environ[name], name) for name in filter(_SECRET_NAME.fullmatch, os.environ)]
    kept = [(value, name) for value, name in found if _is_unmistakable(value) or (name in also and len(value) > 3)]
    return sorted(kept, key=lambda pair: (-len(pair[0]), pair[1]))


def _is_unmistakable(value: str) -> bool:
    """A word, a small number or a file's name may stand in a config for reasons of its own."""
    ordinary = len(value) < 12 and (value.isalpha() or value.isdigit())
    return len(value) >= 8 and not ordinary and not os.path.exists(value)


def _without(text: str, secrets: list[tuple[str, str]]) -> str:
    for value, name in secrets:
        text = _replaced(text, value, name)
    if "://" in text:
        text = _USER.sub(lambda user: user[0] if _only_refers(user[0][:-1]) else "", text)
        text = _QUERY.sub(lambda pair: pair[0] if REFERENCE.fullmatch(pair[2]) else f"{pair[1]}***", text)
    # These come last, because in an address a reference could not stand for a password's escaped form.
    for value, name in secrets:
        for escaped in {quote(value, safe="", errors="replace"), repr(value)[1:-1], json.dumps(value)[1:-1]} - {value}:
            text = _replaced(text, escaped, name)
    return text


def _replaced(text: str, value: str, name: str) -> str:
    if value not in text:
        return text
    pattern = re.escape(value) if _is_unmistakable(value) else rf"(?<!\w){re.escape(value)}(?!\w)"
    return re.sub(pattern, reference_to(name), text)


def _only_refers(user: str) -> bool:
    return bool(REFERENCE.fullmatch(user) or REFERENCE.fullmatch(user.partition(":")[2]))
