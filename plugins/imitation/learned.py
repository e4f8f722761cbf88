"""What rewards that are learned have in common: they are logged beside the env's own, and drawn over grid worlds."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import runner
from runner import provisional
from runner_plugins.heatmaps.grids import draw_heatmap, find_grid


def correlation(one: Any, other: Any) -> float | None:
    """Pearson's, or None where either side does not vary."""
    return float(np.corrcoef(one, other)[0, 1]) if len(one) > 2 and np.ptp(one) and np.ptp(other) else None


class Returns(runner.Stateful):
    """Each episode's learned return and true return. It is for the log alone."""

    def __init__(self) -> None:
        self.running: list[list[float]] = []
        self.recent: deque[list[float]] = deque(maxlen=100)
        self.unreported: list[list[float]] = []

    def observe(self, reward: np.ndarray, steps: runner.Steps) -> None:
        """`reward` is the learned one, `[time, slot]`."""
        self.running += [[0.0, 0.0] for _ in range(len(self.running), reward.shape[1])]
        grids = (reward, steps.reward, steps.first, steps.terminated | steps.truncated)
        columns = (np.nonzero(steps.valid)[1], *(grid[steps.valid] for grid in grids))
        for slot, learned, true, first, last in zip(*(column.tolist() for column in columns), strict=True):
            so_far = [0.0, 0.0] if first else self.running[slot]
            self.running[slot] = [so_far[0] + learned, so_far[1] + true]
            if last:
                self.unreported.append(self.running[slot])

    def report(self) -> dict[str, float]:
        """The means of the episodes that have ended since the last report, and the correlation over the last 100."""
        if not self.unreported:
            return {}
        self.recent.extend(self.unreported)
        (learned, true), self.unreported = np.mean(self.unreported, 0), []
        agreement = correlation(*np.transpose(self.recent))
        return known({"learned_return": learned, "true_return": true, "correlation": agreement})


def draw_reward(context: runner.Context, name: str, reward: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
    """In a grid world, draw `reward(observation, action)` for each place, as its mean over a single choice."""
    grid, codec = find_grid(context, context.spaces), context.spaces.action
    if grid is not None and context.folder is not None and codec.kind == "discrete":
        values = [reward(grid.observation, np.full(len(grid.places), it)) for it in range(codec.choices[0])]
        file = context.folder / "figures" / f"{own_name(context, f'reward_{name}')}.png"
        draw_heatmap(grid, np.mean(values, 0), file, f"The learned reward ({name}) in each place")


def own_name(context: runner.Context, name: str) -> str:
    """A name that no other behaviour of the run uses."""
    behaviour = "".join(it if it.isalnum() else "_" for it in context.behaviour)
    return name if behaviour == provisional.DEFAULT else f"{name}-{behaviour}"


def known(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {key: value for key, value in metrics.items() if value is not None}
