"""Uniform replay (Lin 1992), which may begin with recorded games."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import runner
from runner import InputError, setting


class Uniform(runner.ReplayBuffer):
    """Draws each of the newest rows with the same chance."""

    @dataclass
    class Settings(runner.ReplayBuffer.Settings):
        demos: str = setting(
            "", "Games to fill it with first: a folder from `runner record`, or a local Minari dataset.", identity=False
        )

    takes_tensors = True
    splits = True

    @classmethod
    def input_files(cls, settings: Settings) -> Sequence[bytes]:
        if not settings.demos:
            return ()
        # Here, because every run selects this class, and few need the reader of datasets.
        from runner_plugins.teaching.demos import Demos

        demos = Demos(settings.demos)
        return [demos.digest(demos.best(None), with_rewards=True)]

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context, capacity: int) -> None:
        super().__init__(settings, agent, context, capacity)
        self.prepare()
        if settings.demos:
            self._add_demos(agent)

    def prepare(self) -> None:
        """Make what a subclass's `add` needs."""

    def _add_demos(self, agent: runner.Agent) -> None:
        from runner_plugins.teaching.demos import Demos
        from runner_plugins.teaching.games import joined

        demos = Demos(self.settings.demos)
        rows = joined(demos.rows(demos.best(None), agent.spaces, masked=agent.uses_masks))
        if (count := len(rows["reward"])) > self.capacity:
            raise InputError(
                f"replay.demos has {count:,} steps, and the replay keeps {self.capacity:,}. "
                f"Give updater.buffer_size={count} or more."
            )
        if agent.memory_size:
            # No agent acted on these rows, so only the burn-in gives them a memory.
            rows["memory"] = np.zeros((count, agent.memory_size), np.float32)
        self.add(runner.Steps.from_rows(rows, [count]))
