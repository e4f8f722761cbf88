"""The env's own reward."""

from dataclasses import dataclass

import numpy as np

import runner
from runner import setting
from runner.toolkit import Batch, ReturnScale


class EnvReward(runner.RewardSignal):
    """The env's reward, as it is, scaled or clipped. Reported returns are always the env's own."""

    @dataclass
    class Settings(runner.RewardSignal.Settings):
        scale: bool = setting(False, "Divide by the running spread of the discounted return, and cut to ±10.")
        clip: float | None = setting(None, "Cut each reward to ± this.", low=0)

    source = "env"
    takes_tensors = True
    settings: Settings

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.scale = ReturnScale()

    def observe(self, steps: runner.Steps) -> None:
        if self.settings.scale:
            gamma = self.context.config.part("updater").settings.gamma
            self.scale.observe(self._clipped(steps.reward), steps, gamma)

    def __call__(self, batch: Batch) -> np.ndarray:
        reward = self._clipped(batch.reward)
        return self.scale(reward) if self.settings.scale else reward

    def _clipped(self, reward: np.ndarray) -> np.ndarray:
        limit = self.settings.clip
        return reward if limit is None else reward.clip(-limit, limit)
