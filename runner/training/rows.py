"""From rows of turns to the arrays of Steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.envs.game import Turn
from runner.steps import LIFE_LOST, Steps
from runner.toolkit import kernels

#: A complete row: the turn, the action and the agent's extras, and the turn that followed.
Row = tuple[Turn, tuple[Any, ...], Turn]


def steps_from(slots: Sequence[Sequence[Row]], choice_names: Sequence[str]) -> Steps:
    rows = [row for one in slots for row in one]
    before, choices, after = [row[0] for row in rows], [row[1] for row in rows], [row[2] for row in rows]
    columns = {
        "observation": kernels.fastest.stack([turn.observation for turn in before]),
        "next_observation": kernels.fastest.stack([turn.observation for turn in after]),
        "reward": np.array([turn.reward for turn in after], np.float32),
        "terminated": np.array([turn.terminated for turn in after]),
        "truncated": np.array([turn.truncated and not turn.terminated for turn in after]),
        "first": np.array([turn.first for turn in before]),
    }
    for index, name in enumerate(choice_names):
        columns[name] = kernels.fastest.stack([choice[index] for choice in choices])
    columns |= _env_columns(before, after)
    if (lost := columns.get(f"next_info/{LIFE_LOST}")) is not None:
        columns["terminated"] |= lost == 1
        columns["truncated"] &= lost != 1
    return Steps.from_rows(columns, list(map(len, slots)))


def masks_of(turns: Sequence[Turn], width: int = 0) -> np.ndarray | None:
    """The turns' masks. One that has none allows everything."""
    for turn in () if width else turns:
        if turn.mask is not None:
            width = len(turn.mask)
    return np.array([np.ones(width, bool) if it.mask is None else it.mask for it in turns]) if width else None


def _env_columns(before: list[Turn], after: list[Turn]) -> dict[str, np.ndarray]:
    """Masks and `info` values, for the turns before and after each row. A missing `info` value is NaN."""
    columns: dict[str, Any] = {}
    both = before + after
    if width := next((len(turn.mask) for turn in both if turn.mask is not None), 0):
        columns |= {"mask": masks_of(before, width), "next_mask": masks_of(after, width)}
    samples = {key: value for turn in both if turn.extras for key, value in turn.extras.items()}
    for key, sample in samples.items():
        missing = np.full_like(sample, np.nan)
        for prefix, turns in (("info", before), ("next_info", after)):
            columns[f"{prefix}/{key}"] = np.array([(turn.extras or {}).get(key, missing) for turn in turns])
    return columns
