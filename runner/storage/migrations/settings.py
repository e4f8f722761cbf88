"""Stored configs of different formats, spelled alike so that they can be compared."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from runner.core.credentials import FINGERPRINT, conceal
from runner.core.references import hide_secrets, stands_for
from runner.parts.config import flatten
from runner.storage.migrations.commands import began_in_format_1

Stored = Mapping[str, Any]


def comparable_settings(runs: Sequence[tuple[Stored, Stored]]) -> list[dict[str, Any]]:
    """For each record and config, the settings by dotted key, without secrets.

    Format 1 held text from the environment as it was, and number keys as text. Where a later run shows what such a
    setting stood for, it takes that run's spelling.
    """
    old = [began_in_format_1(record) for record, _ in runs]
    flat = [flatten(conceal(hide_secrets(it)) if is_old else it) for (_, it), is_old in zip(runs, old, strict=True)]
    typed_keys, references = {}, defaultdict[str, set[str]](set)
    for key, value in (pair for it in flat for pair in it.items()) if any(old) else ():
        if "(" in key:
            typed_keys[re.sub(r"\(([^()]*)\)", r"\1", key)] = key
        if isinstance(value, str) and FINGERPRINT.search(value):
            references[key].add(value)

    def respelled(key: str, value: Any) -> tuple[str, Any]:
        key = typed_keys.get(key, key)
        return key, next((it for it in sorted(references[key]) if stands_for(it, value)), value)

    return [dict(map(respelled, it, it.values())) if is_old else it for it, is_old in zip(flat, old, strict=True)]
