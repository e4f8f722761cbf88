"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from dataclasses import dataclass
from typing import Any

import runner
from runner import Schedule, setting
from runner.toolkit import Batch, Rollout, policy_gradient, standardise


class A2C(runner.Updater[runner.StochasticPolicy]):
    """One policy-gradient step on each short rollout, with a critic that bootstraps."""

    @dataclass
    class Settings(runner.CriticSettings, runner.Updater.Settings):
        lr: Schedule = setting(7e-4)
        horizon: int = setting(5, "Steps from each copy in a rollout.", low=1)
        gae_lambda: float = setting(1.0, "λ of the advantage estimate.", low=0, high=1)
        entropy: Schedule = setting(0.0, "The weight of the entropy bonus.", low=0)
        value_weight: float = setting(0.5, "The weight of the critic's loss.", low=0)
        max_grad_norm: float | None = setting(0.5, "The gradient's norm is cut to this.", low=0)
        standardise: bool = setting(False, "Standardise advantages in each rollout.")

    takes_tensors = True
    recurrent = True
    settings: Settings

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critic = self.make_value_critic()
        # Adam without momentum is the paper's RMSProp, with its first steps corrected for bias.
        self.optimiser = self.make_optimiser(
            agent, self.critic, self.aux, betas=(0.0, 0.99), eps=1e-5, max_norm=settings.max_grad_norm
        )

    def estimate_values(self, batch: Batch) -> Any:
        return self.critic.of(batch)

    def update(self) -> dict[str, Any]:
        settings, agent = self.settings, self.agent
        lr, entropy_weight = settings.lr(self.progress), settings.entropy(self.progress)
        rollout = Rollout(self.steps)
        rollout.add_advantages(self.reward(rollout), self.critic.of, settings.gamma, settings.gae_lambda)
        sequence = settings.horizon if agent.memory_size else 1
        (batch,) = rollout.minibatches(len(rollout) + sequence, self.rng, sequence)

        features = agent.features(batch)
        policy = agent.distribution(features, batch.mask)
        advantage = standardise(batch.advantage) if settings.standardise else batch.advantage
        policy_loss, entropy = policy_gradient(policy, batch.action, advantage), policy.entropy().mean()
        value_loss = self.critic.loss(features, batch)
        loss = policy_loss + settings.value_weight * value_loss + self.aux(batch, features)
        self.optimiser.minimise(loss - entropy_weight * entropy, lr)

        value = rollout.value.mean()
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "value": value, "lr": lr}
