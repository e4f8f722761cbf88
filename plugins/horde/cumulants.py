"""What a demon can sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import runner
from runner import setting
from runner.toolkit import Batch

from .readings import FeatureSettings, InfoSettings, locate_feature, read_features, read_info


class Reward(runner.Cumulant):
    """The env's own reward."""

    def __call__(self, batch: Batch) -> np.ndarray:
        return batch.reward


class Constant(runner.Cumulant):
    """The same number on every step. With 1, the demon counts steps."""

    @dataclass
    class Settings:
        value: float = setting(1.0, "The number.")

    @classmethod
    def together(cls, parts: Sequence[Any], batch: Batch) -> np.ndarray:
        return np.array([[part.settings.value for part in parts]], np.float32)


class Feature(runner.Cumulant):
    """One number of the observation that a step ends in. Discrete values count as one-hot."""

    Settings = FeatureSettings

    def __init__(self, settings: FeatureSettings, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.feature = locate_feature(self)

    @classmethod
    def together(cls, parts: Sequence[Any], batch: Batch) -> np.ndarray:
        return read_features(parts, batch)


class Info(runner.Cumulant):
    """A number in the step's info."""

    Settings = InfoSettings

    @classmethod
    def env_extras(cls, settings: InfoSettings) -> Sequence[str]:
        return [settings.key]

    def __call__(self, batch: Batch) -> np.ndarray:
        return read_info(self, batch)


class PixelChange(runner.Cumulant):
    """The mean absolute change of the image over a step, with pixels from 0 to 1."""

    @dataclass
    class Settings:
        region: list[int] | None = setting(None, "[top, left, bottom, right] in pixels; all of it if null.", low=0)

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        images = context.spaces.observation.images
        if not images:
            raise self.refusal(f"needs an image, and the observation is {context.spaces.observation.space}.")
        _, height, width = images["image0"].shape
        region = self.region = [0, 0, height, width] if settings.region is None else settings.region
        if not (len(region) == 4 and region[0] < region[2] <= height and region[1] < region[3] <= width):
            raise self.refusal(f"needs a region [top, left, bottom, right] within {[0, 0, height, width]}: {region}.")

    @classmethod
    def together(cls, parts: Sequence[Any], batch: Batch) -> np.ndarray:
        change = pixel_change(parts[0].context.spaces, batch)
        # With running sums along both axes, any region's total is four look-ups.
        sums = np.pad(change.cumsum(1, np.float64).cumsum(2), ((0, 0), (1, 0), (1, 0)))
        top, left, bottom, right = np.array([part.region for part in parts]).T
        total = sums[:, bottom, right] - sums[:, top, right] - sums[:, bottom, left] + sums[:, top, left]
        return total / ((bottom - top) * (right - left))


def pixel_change(spaces: runner.Spaces, batch: Batch) -> np.ndarray:
    """`[row, height, width]`, for the newest frame of the first image, averaged over its channels."""
    codec = spaces.observation
    image = codec.images["image0"]
    before, after = (
        codec.split(it)["image0"][:, -image.shape[0] :] for it in (batch.observation, batch.next_observation)
    )
    return (np.maximum(before, after) - np.minimum(before, after)).mean(1, np.float32) * np.float32(image.scale)


class PredictionError(runner.Cumulant):
    """Another demon's TD error: how much the step surprised it."""

    @dataclass
    class Settings:
        of: str = setting("", "That demon's name.")
        form: Literal["absolute", "squared", "signed"] = setting("absolute", "What is taken of that error.")

    def __init__(self, settings: Settings, context: runner.Context) -> None:
        super().__init__(settings, context)
        self.reads = [settings.of]

    def __call__(self, batch: Batch) -> np.ndarray:
        error = batch.td_errors[self.settings.of]
        return {"absolute": np.abs, "squared": np.square, "signed": np.positive}[self.settings.form](error)
