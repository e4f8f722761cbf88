"""The longest that a task says its episodes can last."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

#: Where Gymnasium, MiniGrid, PettingZoo, robosuite and most hand-written envs keep it.
_NAMES = (
    "_max_episode_steps",
    "max_episode_steps",
    "max_steps",
    "max_episode_length",
    "episode_length",
    "horizon",
    "max_cycles",
    "time_limit",
)
#: A larger number is a way to write that there is no limit.
_LONGEST = 1_000_000


def time_limit(layers: Iterable[Any], *others: Any) -> int:
    """An upper bound in steps, or 0 if none is stated. `others` are further limits, or None."""
    found = list(others)
    for layer in layers:
        found += [inspect.getattr_static(layer, name, None) for name in _NAMES]
        found.append(getattr(getattr(layer, "spec", None), "max_episode_steps", None))
        if emulator := getattr(getattr(layer, "ale", None), "getInt", None):
            found.append(emulator("max_num_frames_per_episode"))
    numbers = (it for it in found if isinstance(it, int | float | np.integer))
    return max((int(it) for it in numbers if 0 < it <= _LONGEST), default=0)
