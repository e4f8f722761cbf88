"""Prioritised replay (Schaul et al. 2016)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from runner import Schedule, provisional, setting
from runner.toolkit import Batch, Sample

from .uniform import Uniform


class Prioritised(Uniform):
    """Draws rows by the size of their last error, and weights their losses to undo the bias of that."""

    @dataclass
    class Settings(Uniform.Settings):
        alpha: float = setting(0.6, "How much priorities count; 0 is evenly.", low=0, initial=True)
        beta: Schedule = setting("linear:0.4:1", "How fully the bias of priorities is undone.", low=0, high=1)

    priorities: provisional.Priorities

    def prepare(self) -> None:
        self.priorities = provisional.Priorities(self.capacity, self.settings.alpha)

    def look_ahead(self, batch: Batch, reward: Callable[[Batch], np.ndarray], gamma: float, steps: int = 1) -> Sample:
        sample = super().look_ahead(batch, reward, gamma, steps)
        if batch.rows is not None:
            sample.weight = self.priorities.weights(batch.rows, self.settings.beta(self.agent.progress))
        return sample
