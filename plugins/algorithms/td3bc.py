"""TD3 with behavioural cloning (Fujimoto and Gu 2021)."""

from dataclasses import dataclass

from torch import Tensor

from runner import Schedule, setting
from runner.toolkit import Batch, squared_error

from .td3 import TD3


class TD3BC(TD3):
    """TD3 whose policy also stays near the actions that were taken, where its critics can be trusted."""

    @dataclass
    class Settings(TD3.Settings):
        lr: Schedule = setting(3e-4)
        buffer_size: int = setting(2_000_000)
        alpha: float = setting(2.5, "α: the weight of the value, whose mean size is made 1, against copying.", low=0)

    offline = None
    recurrent = False

    def policy_loss(self, features: Tensor, batch: Batch) -> Tensor:
        action = self.agent.greedy(features)
        value = self.critics(features, action, count=1, batch=batch)[0]
        weight = self.settings.alpha / value.detach().abs().mean().clamp(min=1e-8)
        return squared_error(action, batch.action) - weight * value.mean()
