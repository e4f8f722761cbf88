"""A new kind of part, and two parts of that kind."""

from dataclasses import dataclass

import numpy as np

import runner
from runner import setting


class Potential(runner.Part):
    """Φ(s): how promising each observation `[batch, size]` is."""

    @dataclass
    class Settings:
        scale: float = setting(1.0, "The factor of the potential.")

    def __call__(self, observation):
        raise NotImplementedError


class Feature(Potential):
    """Minus the distance of one number of the observation from a target."""

    @dataclass
    class Settings(Potential.Settings):
        index: int = setting(0, "Which number.", low=0)
        target: float = setting(0.0, "Its best value.")

    def __init__(self, settings, context):
        super().__init__(settings, context)
        if settings.index >= (size := context.spaces.observation.shape[0]):
            raise runner.InputError(f"potential.index must be below {size}, the size of an observation.")

    def __call__(self, observation):
        return -self.settings.scale * np.abs(observation[:, self.settings.index] - self.settings.target)


class Energy(Potential):
    """The potential and kinetic energy of MountainCar's car, in units of the hill's height."""

    def __call__(self, observation):
        position, velocity = observation.T
        # The env's gravity is 0.0025 cos(3x).
        return self.settings.scale * (np.sin(3 * position) + 3 * velocity**2 / (2 * 0.0025)) / 2
