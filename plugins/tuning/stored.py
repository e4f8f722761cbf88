"""`search.json`: what is searched, and the winner. Reports read it too, so this imports no sampler."""

import json
from pathlib import Path
from typing import Any

from runner import InputError, provisional


def read_search(folder: Path) -> dict[str, Any] | None:
    """In the present format, or None if the folder holds no search."""
    file = folder / "search.json"
    try:
        stored = json.loads(file.read_bytes())
        stored = provisional.migrate("search", stored, stored["format"], file)
        return {**stored, "keeps_schedules": stored["keeps_schedules"], "search": dict(stored["search"])}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or is not Runner's. Move it away to go on with the search.") from None


def selection_seeds(search: dict[str, Any]) -> range:
    """The seeds that trials are scored on, from what `search.json` has under `search`."""
    return range(search["first_seed"], search["first_seed"] + search.get("members", search["seeds"]))
