"""Deep Q-learning by quantile regression (Dabney et al. 2018)."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

import runner
from runner import setting
from runner.toolkit import Batch, Sample, best_value, detached, quantile_huber, td_target

from .dqn import DQN


class QuantileFunction(runner.AgentProtocol, Protocol):
    """Quantiles of each discrete action's return, `[batch, action, quantile]`."""

    def quantiles(self, features: Tensor) -> Tensor: ...


class QRDQN(runner.ReplayUpdater[QuantileFunction]):
    """Moves each action's quantiles towards the reward plus the target network's quantiles of the best next action."""

    @dataclass
    class Settings(DQN.Settings):
        max_grad_norm: float | None = setting(None)

    needs = "quantiles"
    takes_tensors = recurrent = True

    def __init__(self, settings: Settings, agent: QuantileFunction, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        # The paper's, which is 0.01 / 32 for its batches of 32.
        eps = 0.01 / settings.batch_size
        self.optimiser = self.make_optimiser(agent, self.aux, max_norm=settings.max_grad_norm, eps=eps)
        self.lagging = self.target(agent)

    def estimate_values(self, batch: Batch) -> Any:
        return self.agent.quantiles(self.agent.features(batch)).mean(2).amax(1)

    def bootstrap(self, sample: Sample) -> Any:
        lagging = self.lagging.net
        return lagging.quantiles(lagging.features(sample.end, following=True))

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        agent, batch, end, picking = self.agent, sample.batch, sample.end, sample.bootstrap
        if self.settings.double:
            with torch.no_grad():
                picking = agent.quantiles(agent.features(end, following=True))
        atoms = best_value(sample.bootstrap, picking.mean(2), end.next_mask)
        target = td_target(sample.reward[:, None], sample.discount[:, None], atoms)

        features = agent.features(batch)
        quantiles = agent.quantiles(features)
        # The paper sums over the quantiles.
        loss = quantiles.shape[2] * quantile_huber(quantiles, target, column=batch.action, weight=sample.weight)
        self.optimiser.minimise(loss + self.aux(batch, features), lr)
        value = detached(target).mean(1)
        self.reprioritise(sample, quantiles.detach().mean(2), value, column=batch.action)
        return {"value_loss": loss, "value": value}
