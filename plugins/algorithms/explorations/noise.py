"""Exploration by noise on continuous actions, which run from −1 to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import Schedule, setting


class Gaussian(runner.Exploration):
    """New normal noise at every step."""

    @dataclass
    class Settings:
        sigma: Schedule = setting(0.1, "Its standard deviation.", low=0)

    needs = "actions"
    takes_tensors = True

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: Any) -> runner.Choice:
        return (outputs + self.settings.sigma(progress) * rng.standard_normal(outputs.shape, np.float32)).clip(
            -1, 1
        ), {}


class OrnsteinUhlenbeck(runner.Exploration):
    """Noise that drifts, and starts from 0 in each episode (Lillicrap et al. 2016)."""

    @dataclass
    class Settings:
        sigma: Schedule = setting(0.2, "The standard deviation of each step of the drift.", low=0)
        theta: float = setting(0.15, "The share of the noise that each step takes away.", low=0, high=1)

    needs = "actions"
    keeps_noise = takes_tensors = True

    def __call__(self, outputs: np.ndarray, mask: Any, noise: Any, progress: float, rng: Any) -> runner.Choice:
        noise *= 1 - self.settings.theta
        noise += self.settings.sigma(progress) * rng.standard_normal(outputs.shape, np.float32)
        return (outputs + noise).clip(-1, 1), {}
