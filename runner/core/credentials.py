"""Finding secrets in text, to keep them out of files and messages.

A secret is the value of an environment variable with a name such as `HF_TOKEN`, a value under a key such as `password`,
or the credentials inside an address. Any other text that a part takes from the environment is kept out of messages too.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

#: How the variable is named that stands for a typed secret in a stored config.
TYPED_PREFIX = "RUNNER_SECRET_"
REFERENCE = re.compile(r"\$\{oc\.env:([\w.-]+)\}")
FINGERPRINT = re.compile(r"\$\{fingerprint:[0-9a-f]{8}\}\Z")

_VARIABLE = re.compile(r"\$\{\s*oc\.env:\s*([\w.-]+)\s*[,}]")
_KEYS = r"(?:API|ACCESS|SECRET|PRIVATE|ACCOUNT)_?KEY(?:_ID)?"
_SECRET_VARIABLE = re.compile(
    rf"\w*(?:TOKEN|PASSWORD|PASSWD|_PASS|_PWD|PASSPHRASE|SECRET|CREDENTIALS?|_AUTH|{_KEYS})(?:_?[0-9]+)?"
    rf"|{TYPED_PREFIX}\w+",
    re.IGNORECASE,
)
_CREDENTIAL_KEY = re.compile(
    rf"\w*(?:PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORI[SZ]ATION|{_KEYS}|(?:CLIENT|API|APP)_?SECRET"
    r"|(?:AUTH|ACCESS|API|BEARER|REFRESH|SESSION)_?TOKEN)(?:_?[0-9]+)?|(?:\w*_)?PWD",
    re.IGNORECASE,
)
_AMBIGUOUS_KEY = re.compile(r"TOKEN|SECRET|AUTH|\w*LICEN[CS]E_?KEY", re.IGNORECASE)

# A password may hold any sign, even a slash. Without one, only a web address has a credential before its @.
_USER = re.compile(
    r"(?<=://)(?:[^/\s:\[]*:(?![0-9]*/)[^\s'\",]*|[^/\s:]*:[^/\s]*)@|(?:(?<=http://)|(?<=https://))[^/\s]*@"
)
_QUERY = re.compile(r"([?&;][\w-]*(?:token|password|passwd|pwd|secret|api_?key|sig|signature)=)([^&;\s'\"]+)", re.I)
#: The start of `name=value`, or of `name: value` in a mapping, and then the value.
_NAMED = re.compile(r"(?<![\w?&;-])([\w-]+)=|[{,] ?['\"]?([\w-]+)['\"]?: ?")
_VALUE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?:\$\{[^{}]*\}|\\.|[^\s,{}()\[\]'"])+""")
_OVERRIDE = re.compile(r"(\+*(?:[\w-]+\.)+([\w-]+)=)(.*)", re.DOTALL)
#: What stands for a value that was dropped. Hydra takes it as one that is yet to be given.
_MISSING = "???"

#: The variables that a config has asked for, however weak their values.
_asked_for: set[str] = set()
#: Values that are in no variable, such as typed secrets, each with the name of the variable that stands for it.
_withheld: set[tuple[str, str]] = set()
#: What each reference stood for when it was last given to a part.
_latest: dict[str, str] = {}


def redact(text: str) -> str:
    """`text` without any secret, or any text that a part has taken from the environment."""
    return _without(text, _secrets(in_use=True))


def conceal(tree: Any) -> Any:
    """A config or a command line as it may be stored, in containers of its own."""
    secrets = _secrets()

    def concealed(text: str) -> str:
        if (word := _OVERRIDE.fullmatch(text)) and _is_typed_secret(word[2], word[3]):
            return word[1] + _MISSING
        body = FINGERPRINT.sub("", str(text))
        return _without(body, secrets) + text[len(body) :]

    return map_text(tree, concealed)


def is_cut(text: str) -> bool:
    """Whether `conceal` drops something from `text`, and leaves no reference from which it could be had again."""
    text = FINGERPRINT.sub("", text)
    for value, name in _secrets():
        text = _replaced(text, value, name)
    return without_credentials(text) != text


def is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.fullmatch(name))


def is_credential(key: str, value: str) -> bool:
    """Whether this setting can only be a way to log in, so that its value decides nothing about the task."""
    key = key.replace("-", "_")
    return bool(_CREDENTIAL_KEY.fullmatch(key)) or (key.lower() == "token" and is_unmistakable(value))


def is_secret_setting(key: str, value: str) -> bool:
    """Whether a value is kept out of files for the sake of its key. `secret` may be a game's, so numbers stay."""
    key = key.replace("-", "_")
    if not value or value.lower() in ("true", "false", "null", "none"):
        return False
    if _CREDENTIAL_KEY.fullmatch(key):
        return not (value.isdigit() and len(value) < 4) and not os.path.isfile(value)
    if _AMBIGUOUS_KEY.fullmatch(key) and len(value) > 3 and not value.isdigit():
        return not os.path.isfile(value)
    return (is_secret_variable(key) or bool(_AMBIGUOUS_KEY.fullmatch(key))) and is_unmistakable(value)


def withhold(name: str, value: str | None = None) -> None:
    """From now on no message or checkpoint shows the variable's value, or this `value` that stands for it."""
    if value is None:
        _asked_for.add(name)
    else:
        _withheld.add((value, name))
    withhold_from_state(name, os.environ.get(name, "") if value is None else value)


def withhold_from_messages(name: str) -> None:
    """For a variable that the user's code reads itself. An error may quote it, as in the address of a request."""
    _asked_for.add(name)


def withhold_from_state(name: str, value: str) -> None:
    _latest.pop(name, None)
    _latest[name] = value


def state_secrets() -> dict[str, str]:
    """By its variable's name, each text that a checkpoint must not hold. What parts were given last comes last."""
    found = {name: value for value, name in _secrets() if name not in _latest} | _latest
    return {name: value for name, value in found.items() if isinstance(value, str) and len(value) > 3}


def without_address_credentials(text: str) -> str:
    if "://" not in text:
        return text
    text = _USER.sub(lambda user: user[0] if _only_refers(user[0][:-1]) else "", text)
    return _QUERY.sub(lambda pair: pair[0] if REFERENCE.fullmatch(pair[2]) else f"{pair[1]}***", text)


def without_credentials(text: str) -> str:
    """`text` without the credentials of any address, or a secret that it gives by name."""
    text, pieces, end = without_address_credentials(text), [], 0
    for named in _NAMED.finditer(text):
        value = _VALUE.match(text, named.end())
        if value and named.start() >= end and _is_typed_secret(named[1] or named[2], value[0]):
            pieces += [text[end : named.end()], _MISSING]
            end = value.end()
    return "".join([*pieces, text[end:]])


def reference_to(name: str) -> str:
    return f"${{oc.env:{name}}}"


def map_text(tree: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_text(item, change) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_text(item, change) for item in tree]
    return change(tree) if isinstance(tree, str) else tree


def variables(text: str) -> list[str]:
    return _VARIABLE.findall(text)


def with_references(built: Any, given: Any) -> Any:
    """Put the references in `given` back into the plain settings that were built from it. A number needs none."""
    if isinstance(built, dict) and isinstance(given, Mapping):
        return {key: with_references(item, given.get(key)) for key, item in built.items()}
    if isinstance(built, list) and isinstance(given, list) and len(built) == len(given):
        return list(map(with_references, built, given))
    names = variables(given) if isinstance(given, str) else []
    return given if names and (any(texts_in(built)) or any(map(is_secret_variable, names))) else built


def texts_in(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    for item in tree.values() if isinstance(tree, Mapping) else tree if isinstance(tree, list) else ():
        yield from texts_in(item)


def _is_typed_secret(key: str, written: str) -> bool:
    value = written.strip("'\"")
    # An interpolation holds no secret, unless it has a default.
    refers = value.startswith("${") and "," not in value
    return not refers and value not in (_MISSING, "***") and is_secret_setting(key, value)


def _secrets(in_use: bool = False) -> list[tuple[str, str]]:
    """Each secret with its variable's name, longest first. Without `in_use`, what was run before does not count."""
    found = [(os.environ[name], name) for name in filter(_SECRET_VARIABLE.fullmatch, os.environ)]
    # Exporting the variable of a typed secret must not change what the command that types it means.
    kept = {(value, name) for value, name in found if is_unmistakable(value) and not name.startswith(TYPED_PREFIX)}
    if in_use:
        used = _withheld | {(os.environ[name], name) for name in _asked_for if name in os.environ}
        # The paths in a message must still lead somewhere.
        kept |= {
            (it, name) for it, name in used if len(it) > 3 and (is_secret_variable(name) or not os.path.exists(it))
        }
    return sorted(kept, key=lambda pair: (-len(pair[0]), pair[1]))


def is_unmistakable(value: str) -> bool:
    """A word, a small number or a file's name may stand in a config for reasons of its own."""
    ordinary = len(value) < 12 and (value.isalpha() or value.isdigit())
    return len(value) >= 8 and not ordinary and not os.path.exists(value)


def _without(text: str, secrets: list[tuple[str, str]]) -> str:
    for value, name in secrets:
        text = _replaced(text, value, name)
    text = without_credentials(text)
    # These come last, because in an address a reference could not stand for a password's escaped form.
    for value, name in secrets:
        for escaped in {quote(value, safe="", errors="replace"), repr(value)[1:-1], json.dumps(value)[1:-1]} - {value}:
            text = _replaced(text, escaped, name)
    return text


def _replaced(text: str, value: str, name: str) -> str:
    if value not in text:
        return text
    pattern = re.escape(value) if is_unmistakable(value) else rf"(?<![\w/.]){re.escape(value)}(?![\w/])"
    return re.sub(pattern, reference_to(name), text)


def _only_refers(user: str) -> bool:
    return bool(re.fullmatch(r"([^:]*:)?\0", REFERENCE.sub("\0", user)))
