"""The env of another tool's dataset, as Runner's config. Making it imports nothing that only the dataset names."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from runner import InputError

#: The libraries whose wrappers are always made.
_WRAPPER_MODULES = ("gymnasium.wrappers", "minigrid.wrappers")
#: These leave the game as it is, and would write files, open a window or change what `render` returns.
_ONLOOKERS = ("RecordVideo", "HumanRendering", "RenderCollection", "RecordEpisodeStatistics", "DataCollector")
_NO_LIMIT = 2**31 - 1


def config_of(spec: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """`spec` is Gymnasium's EnvSpec, read as plain JSON."""
    if ":" in spec["id"]:
        raise _not_made(folder, f"the env {spec['id']}")
    registered = gym.registry.get(spec["id"])
    kwargs = {key: value for key, value in spec["kwargs"].items() if key != "render_mode"}
    # An id brings its own time limit and wrappers, and a spec lists those too.
    limit = spec.get("max_episode_steps") or (_NO_LIMIT if registered and registered.max_episode_steps else None)
    added = (spec.get("additional_wrappers") or [])[len(registered.additional_wrappers) if registered else 0 :]
    wrappers = [_wrapper(it, folder) for it in added if it["name"] not in _ONLOOKERS]
    return {
        "env": {"name": "gym", "id": spec["id"], "kwargs": kwargs, "max_episode_steps": limit, "wrappers": wrappers}
    }


def _wrapper(spec: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    where, _, name = spec["entry_point"].partition(":")
    library = next((it for it in _WRAPPER_MODULES if f"{where}.".startswith(f"{it}.")), None)
    try:
        # Any other module counts only if the user's own code has imported it.
        cls = getattr(importlib.import_module(library) if library else sys.modules.get(where), name, None)
    except ImportError:
        cls = None
    if not (isinstance(cls, type) and issubclass(cls, gym.Wrapper)) or cls.__name__ in _ONLOOKERS:
        raise _not_made(folder, f"the wrapper {spec['entry_point']}")
    # MiniGrid's wrappers record no arguments. If their defaults are wrong, the games are seen not to repeat.
    arguments = spec["kwargs"] or {}
    return {**arguments, "name": name if library == _WRAPPER_MODULES[0] else f"{library or where}:{name}"}


def _not_made(folder: Path, what: str) -> InputError:
    return InputError(
        f"The games in {folder} were played with {what}, and Runner runs no code that only a dataset names.\n"
        "They can be ranked without pictures. To learn from them, give the run env.id and env.wrappers yourself."
    )
