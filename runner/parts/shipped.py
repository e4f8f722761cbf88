"""The configs that ship with Runner."""

import functools
import importlib.resources
from pathlib import Path

from runner.core.documents import read_document

#: Groups whose files read like experiment files.
BUNDLES = ("preset", "experiment")


@functools.cache
def built_in_folder() -> Path:
    return Path(str(importlib.resources.files("runner_conf").joinpath("config.yaml"))).parent


@functools.cache
def default_selections() -> dict[str, str | list[str]]:
    """What each key selects unless something says otherwise."""
    listed = read_document(built_in_folder() / "config.yaml").values["defaults"]
    return {key: name for it in listed if isinstance(it, dict) for key, name in it.items() if key not in BUNDLES}
