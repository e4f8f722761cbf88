"""For how long a demon sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import setting
from runner.toolkit import Batch

from .readings import FeatureSettings, InfoSettings, locate_feature, read_features, read_info


class Constant(runner.Continuation):
    """A plain discount."""

    @dataclass
    class Settings:
        gamma: float = setting(0.99, "The discount.", low=0, high=1)

    @classmethod
    def together(cls, parts: Sequence[Any], batch: Batch) -> np.ndarray:
        return np.array([[part.settings.gamma for part in parts]], np.float32)


@dataclass
class UntilSettings:
    gamma: float = setting(1.0, "The discount until then.", low=0, high=1)
    above: float | None = setting(None, "The sum ends on a value above this; 0 if neither bound is given.")
    below: float | None = setting(None, "The sum ends on a value below this.")


def _until(settings: Sequence[UntilSettings], values: np.ndarray) -> np.ndarray:
    above = [it.above if it.above is not None else 0 if it.below is None else np.inf for it in settings]
    below = [-np.inf if it.below is None else it.below for it in settings]
    gamma, high, low = np.array([[it.gamma for it in settings], above, below], np.float32)
    return gamma * ((values <= high) & (values >= low))


class UntilFeature(runner.Continuation):
    """Ends the sum on the step that takes a number of the observation past a bound."""

    @dataclass
    class Settings(UntilSettings, FeatureSettings):
        pass

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.feature = locate_feature(self)

    @classmethod
    def together(cls, parts: Sequence[Any], batch: Batch) -> np.ndarray:
        return _until([part.settings for part in parts], read_features(parts, batch))


class UntilInfo(runner.Continuation):
    """Ends the sum on the step whose info has a number past a bound."""

    @dataclass
    class Settings(UntilSettings, InfoSettings):
        pass

    @classmethod
    def env_extras(cls, settings: Settings) -> Sequence[str]:
        return [settings.key]

    def __call__(self, batch: Batch) -> np.ndarray:
        return _until([self.settings], read_info(self, batch)[:, None])[:, 0]
