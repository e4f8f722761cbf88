"""Uniform replay (Lin 1992)."""

from typing import Any

import runner


class Uniform(runner.ReplayBuffer):
    """Draws each of the newest rows with the same chance."""

    takes_tensors = True
    splits = True

    def __init__(self, settings: Any, agent: runner.Agent, context: runner.Context, capacity: int) -> None:
        super().__init__(settings, agent, context, capacity)
        self.prepare()

    def prepare(self) -> None:
        """Make what a subclass's `add` needs."""
