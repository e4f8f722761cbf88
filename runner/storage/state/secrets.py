"""Secrets that parts keep in their attributes. A checkpoint holds references, and a restore puts the values back."""

import os
from collections.abc import Mapping
from typing import Any

from runner.core.credentials import (
    REFERENCE,
    is_secret_setting,
    is_secret_variable,
    is_unmistakable,
    reference_to,
    state_secrets,
    without_address_credentials,
)
from runner.storage.state.capturing import TAG

#: What is hidden stays text, because an env's state is restored twice: with the run's, and then in the env.
MARK = "\0secret:"
_LONGEST_BYTES = 4096
#: The keys of a tagged node that hold state, and do not describe it.
_CONTENTS = ("state", "items", "fields", "value")


def without_secrets(state: Mapping[str, Any]) -> dict[str, Any]:
    """A run's captured state as it may be written. Arrays are shared with it."""
    known = state_secrets()
    inside = sorted((it for it in reversed(known.items()) if is_unmistakable(it[1])), key=lambda it: -len(it[1]))
    # A key may be a behaviour's name, which is read before anything is restored.
    in_keys = [pair for pair in inside if is_secret_variable(pair[0])]
    # A part may have read any variable by itself.
    whole = {value: name for name, value in os.environ.items() if is_unmistakable(value)}
    whole |= {value: name for name, value in known.items()}

    def hide(text: str, key: str) -> str:
        if text in whole:
            return MARK + reference_to(whole[text])
        return MARK if key and is_secret_setting(key.lstrip("_"), text) else _marked(text, inside)

    def walk(tree: Any, key: str, by_name: bool) -> Any:
        if isinstance(tree, str):
            return hide(tree, key if by_name else "")
        if isinstance(tree, list):
            return [walk(it, key, by_name) if isinstance(it, str | list | dict) else it for it in tree]
        if not isinstance(tree, dict):
            return tree
        if TAG not in tree:
            return {_marked(name, in_keys): walk(it, name, by_name) for name, it in tree.items()}
        if tree[TAG] == "bytes" and tree["value"].size <= _LONGEST_BYTES:
            text = walk(tree["value"].tobytes().decode("latin-1"), key, by_name)
            return {TAG: "secret bytes", "value": text} if text.startswith(MARK) else tree
        return {name: walk(it, key, by_name) if name in _CONTENTS else it for name, it in tree.items()}

    # In a game, a `password` may be the very state. So there the names of attributes do not count.
    return {name: walk(tree, "", name != "stages") for name, tree in state.items()}


def with_secret(stored: str, live: Any) -> Any:
    """What `stored` stands for: in this launch's settings, or else in the part as it has just been made."""
    text, known = stored.removeprefix(MARK), state_secrets()
    names, values = set(REFERENCE.findall(text)), {**os.environ, **known}
    value = REFERENCE.sub(lambda found: values.get(found[1], found[0]), text)
    if not text:
        return live
    if isinstance(live, str) and without_address_credentials(live) == without_address_credentials(value):
        return live
    if names and names <= (known if isinstance(live, str) else values).keys():
        return value
    return live if isinstance(live, str) else stored


def _marked(text: str, secrets: list[tuple[str, str]]) -> str:
    shown = text
    for name, value in secrets:
        shown = shown.replace(value, reference_to(name))
    return text if (shown := without_address_credentials(shown)) == text else MARK + shown
