"""An agent that knows the distribution of each action's return, and takes the action with the best mean."""

from dataclasses import dataclass

from torch import Tensor

import runner
from runner import setting

from .action_values import ActionValues


class Quantiles(ActionValues):
    """Quantiles of the return for each of a discrete set of actions."""

    @dataclass
    class Settings(ActionValues.Settings):
        quantiles: int = setting(50, "Quantiles for each action.", low=1, high=10_000)

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context, settings.quantiles)

    def quantiles(self, features: Tensor) -> Tensor:
        """`[batch, action, quantile]`."""
        return self.dueled(self.head(features).unflatten(1, (-1, self.settings.quantiles)))

    def values(self, features: Tensor) -> Tensor:
        return self.quantiles(features).mean(2)
