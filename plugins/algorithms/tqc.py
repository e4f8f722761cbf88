"""Truncated quantile critics (Kuznetsov et al. 2020)."""

import math
from dataclasses import dataclass
from typing import Any

import torch

import runner
from runner import setting
from runner.toolkit import Batch, Sample, detached, lowest_atoms, quantile_huber, td_target

from .actor_critic import for_policy, optimisers, with_temperature_loss
from .sac import SAC


class TQC(runner.ReplayUpdater[runner.ReparameterisedPolicy]):
    """SAC with critics that learn quantiles. Their target drops the highest, which curbs overestimation."""

    @dataclass
    class Settings(SAC.Settings):
        target_entropy: float | None = setting(None, "That target; minus the number of actions if null.")
        critic_count: int = setting(2, "The number of critics.", low=1, high=100)
        quantiles: int = setting(25, "Quantiles that each critic learns.", low=1, high=10_000)
        drop: int = setting(2, "The target drops this many for each critic, from the top of them all.", low=0)

    actions = ("continuous",)
    takes_tensors = recurrent = True

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        SAC.check(settings, config)
        if settings.drop >= settings.quantiles:
            raise runner.InputError(
                f"updater.drop={settings.drop} would leave none of updater.quantiles={settings.quantiles}. Lower it."
            )

    def __init__(self, settings: Settings, agent: runner.ReparameterisedPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critics = self.make_action_critics(settings.critic_count, outputs=settings.quantiles)
        self.log_temperature = torch.nn.Parameter(torch.tensor([math.log(settings.temperature)]))
        self.critic_optimiser, self.policy_optimiser = optimisers(self, self.critics, self.log_temperature)
        self.lagging_critics = self.target(self.critics)

    def estimate_values(self, batch: Batch) -> Any:
        return torch.cat(self.critics(self.agent.features(batch), batch.action, batch=batch), 1).mean(1)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        settings, agent, batch, count = self.settings, self.agent, sample.batch, self.settings.critic_count
        with torch.no_grad():
            temperature = self.log_temperature.exp()[0] if settings.learn_temperature else settings.temperature
            following = agent.features(sample.end, following=True)
            action, log_prob = agent.sample(following, self.rng)
            quantiles = self.lagging_critics.net(following, action, batch=sample.end, following=True)
            atoms = lowest_atoms(quantiles, count * (settings.quantiles - settings.drop))
            soft_atoms = atoms - temperature * log_prob[:, None]
            target = td_target(sample.reward[:, None], sample.discount[:, None], soft_atoms)

        features = agent.features(batch)
        quantiles = self.critics(features, batch.action, batch=batch)
        value_loss = sum(quantile_huber(it, target, weight=sample.weight) for it in quantiles) / count
        self.critic_optimiser.minimise(value_loss + self.aux(batch, features), lr)
        value = detached(target).mean(1)
        self.reprioritise(sample, detached(quantiles[0]).mean(1)[:, None], value)

        features = for_policy(features, self.critics)
        action, log_prob = agent.sample(features, self.rng)
        # The policy is judged by all the quantiles, so that they are not truncated twice.
        expected = sum(it.mean() for it in self.critics(features, action, batch=batch)) / count
        entropy = -log_prob.mean()
        policy_loss = -expected - temperature * entropy
        self.policy_optimiser.minimise(with_temperature_loss(self, policy_loss, entropy), lr)
        metrics = {"value_loss": value_loss, "policy_loss": policy_loss, "value": value}
        return metrics | {"entropy": entropy, "temperature": temperature}
