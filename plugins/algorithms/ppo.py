"""Proximal policy optimisation (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any

import torch

import runner
from runner import InputError, Schedule, provisional, setting
from runner.toolkit import (
    Batch,
    CentralCritic,
    Rollout,
    ValueCritic,
    alike,
    clipped_surrogate,
    standardise,
)


class PPO(runner.Updater[runner.StochasticPolicy]):
    """Several epochs of clipped policy-gradient steps on each rollout."""

    @dataclass
    class Settings(runner.CriticSettings, runner.Updater.Settings):
        horizon: int = setting(256, "Steps from each copy in a rollout.", low=1)
        batch_size: int = setting(64, "Rows in a gradient step.", low=1)
        epochs: int = setting(10, "Passes over each rollout.", low=1)
        gae_lambda: float = setting(0.95, "λ of the advantage estimate.", low=0, high=1)
        clip: Schedule = setting(0.2, "How far an action's probability ratio may move from 1.", low=0)
        entropy: Schedule = setting(0.0, "The weight of the entropy bonus.", low=0)
        value_weight: float = setting(0.5, "The weight of the critic's loss.", low=0)
        max_grad_norm: float | None = setting(0.5, "The gradient's norm is cut to this.", low=0)
        standardise: bool = setting(True, "Standardise advantages in each batch.")
        central_critic: bool = setting(False, "The critic also sees the global state of a game with many players.")
        sequence: int = setting(16, "Steps that a recurrent encoder's gradient reaches back.", low=1)

    takes_tensors = True
    max_lag = 1
    recurrent = True
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if settings.central_critic and not config.part("env").cls.many_players:
            raise InputError(
                "updater.central_critic, which agent=mappo sets, needs a game of many players, and "
                f"env={config.part('env').name} has one. Use agent=ppo, or a game such as env=simple_spread."
            )

    @classmethod
    def env_extras(cls, settings: Settings) -> tuple[str, ...]:
        return ("state",) if settings.central_critic else ()

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        if not agent.memory_size:
            context.config.refuse_unused("updater.sequence", because="the encoder has no memory")
        self.critic = self.make_value_critic(CentralCritic if settings.central_critic else ValueCritic)
        self.optimiser = self.make_optimiser(agent, self.critic, self.aux, eps=1e-5, max_norm=settings.max_grad_norm)

    def estimate_values(self, batch: Batch) -> Any:
        return self.critic.of(batch)

    def observe(self, steps: runner.Steps) -> None:
        super().observe(steps)
        if isinstance(self.critic, CentralCritic):
            self.critic.observe(steps)

    def update(self) -> dict[str, Any]:
        settings, agent = self.settings, self.agent
        lr, clip, entropy = (rate(self.progress) for rate in (settings.lr, settings.clip, settings.entropy))
        rollout = Rollout(self.steps)
        rollout.add_advantages(self.reward(rollout), self.critic.of, settings.gamma, settings.gae_lambda)
        sequence = settings.sequence if agent.memory_size else 1

        for _ in range(settings.epochs):
            for batch in rollout.minibatches(settings.batch_size, self.rng, sequence):
                features = agent.features(batch)
                policy = agent.distribution(features, batch.mask)
                advantage = standardise(batch.advantage) if settings.standardise else batch.advantage
                policy_loss = clipped_surrogate(policy, batch.action, batch.log_prob, advantage, clip)
                value_loss = self.critic.loss(features, batch)
                loss = policy_loss + settings.value_weight * value_loss + self.aux(batch, features)
                self.optimiser.minimise(loss - entropy * policy.entropy().mean(), lr)

        with torch.no_grad():
            log_ratio = alike(policy.log_prob(batch.action), batch.log_prob) - batch.log_prob
        change = provisional.library(log_ratio).expm1(log_ratio)
        return {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": policy.entropy().mean(),
            "kl": (change - log_ratio).mean(),
            "clipped": (abs(change) > clip).sum() / len(change),
            "explained_variance": 1 - rollout.advantage.var() / (rollout.target.var() + 1e-8),
            "value": rollout.value.mean(),
            "lr": lr,
        }
