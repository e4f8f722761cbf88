"""REINFORCE (Williams 1992), with the return from each step onwards."""

from dataclasses import dataclass
from typing import Any

import runner
from runner import Schedule, setting
from runner.toolkit import (
    Batch,
    Rollout,
    discounted_sums,
    policy_gradient,
    squared_error,
    standardise,
)


class Reinforce(runner.Updater[runner.StochasticPolicy]):
    """One policy-gradient step on each batch of whole episodes."""

    @dataclass
    class Settings(runner.CriticSettings, runner.Updater.Settings):
        lr: Schedule = setting(3e-3)
        horizon: int = setting(128, "Steps wanted from each copy in a batch, which then holds whole episodes.", low=1)
        baseline: bool = setting(True, "Subtract a learned value, which also stands for what a time limit cut off.")
        entropy: Schedule = setting(0.0, "The weight of the entropy bonus.", low=0)
        value_weight: float = setting(0.5, "The weight of the baseline's loss.", low=0)
        max_grad_norm: float | None = setting(0.5, "The gradient's norm is cut to this.", low=0)
        standardise: bool = setting(True, "Standardise advantages in each batch.")

    whole_episodes = True
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.baseline:
            keys = ("value_weight", "critic", "critic_hidden", "critic_observes")
            config.refuse_unused(*(f"updater.{it}" for it in keys), because="updater.baseline is false")
            if config.part("agent").values.get("network"):
                layers = (f"agent.{it}" for it in ("hidden", "activation", "layer_norm", "orthogonal"))
                config.refuse_unused(*layers, because="agent.network replaces those layers, and there is no baseline")

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critic = self.make_value_critic() if settings.baseline else None
        self.optimiser = self.make_optimiser(
            agent, *filter(None, [self.critic]), self.aux, eps=1e-5, max_norm=settings.max_grad_norm
        )

    def estimate_values(self, batch: Batch) -> Any:
        return None if self.critic is None else self.critic.of(batch)

    def update(self) -> dict[str, Any]:
        settings, agent = self.settings, self.agent
        lr, entropy_weight = settings.lr(self.progress), settings.entropy(self.progress)
        batch = Rollout(self.steps)
        if self.critic is None:
            batch.add(advantage=discounted_sums(self.reward(batch), batch.discount(settings.gamma) * ~batch.last))
        else:
            # With λ = 1, the advantage is the return less the value.
            batch.add_advantages(self.reward(batch), self.critic.of, settings.gamma, lam=1)

        features = agent.features(batch)
        policy = agent.distribution(features, batch.mask)
        advantage = standardise(batch.advantage) if settings.standardise else batch.advantage
        policy_loss, entropy = policy_gradient(policy, batch.action, advantage), policy.entropy().mean()
        loss = policy_loss - entropy_weight * entropy + self.aux(batch, features)
        metrics = {"policy_loss": policy_loss, "entropy": entropy, "lr": lr}
        if self.critic is not None:
            value_loss = squared_error(self.critic.given(features, batch), batch.target)
            loss += settings.value_weight * value_loss
            metrics |= {"value_loss": value_loss, "value": batch.value.mean()}
        self.optimiser.minimise(loss, lr)
        return metrics
