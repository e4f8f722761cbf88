"""Proximal policy optimisation (Schulman et al. 2017)."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import runner
from runner import InputError, Schedule, provisional, setting
from runner.toolkit import (
    Batch,
    CentralCritic,
    Distribution,
    Rollout,
    ValueCritic,
    alike,
    all_mean,
    array,
    clipped_squared_error,
    clipped_surrogate,
    eval_mode,
    standardise,
)

# The rules of Stable-Baselines3 for stopping early, and of RSL-RL for adapting the rate.
_KL_MARGIN = 1.5
_RATE_STEP, _LOWEST_RATE, _HIGHEST_RATE = 1.5, 1e-5, 1e-2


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
        value_clip: Schedule | None = setting(None, "How far a value may usefully move in an update.", low=0)
        target_kl: float | None = setting(None, "An update ends once its KL divergence is 1.5 times this.", low=1e-12)
        desired_kl: float | None = setting(None, "The rate adapts to keep the KL divergence near this.", low=1e-12)
        rollout_size: int | None = setting(None, "Steps in a rollout, from all players together; not horizon.", low=1)
        bootstrap_every: int | None = setting(None, "Returns are cut, and bootstrapped, after this many steps.", low=1)

    takes_tensors = True
    split_over_ranks = (*runner.Updater.split_over_ranks, "rollout_size")
    max_lag = 1
    recurrent = True
    settings: Settings
    #: What `desired_kl` has made of the learning rate so far.
    lr_factor = 1.0

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if settings.central_critic and not config.part("env").cls.many_players:
            raise InputError(
                "updater.central_critic, which agent=mappo sets, needs a game of many players, and "
                f"env={config.part('env').name} has one. Use agent=ppo, or a game such as env=simple_spread."
            )
        if settings.value_clip is not None and not any(settings.value_clip.levels):
            raise InputError("updater.value_clip=0 would keep the critic from learning. To turn it off, give null.")
        if settings.rollout_size:
            config.refuse_unused("updater.horizon", because="updater.rollout_size gives the size of a rollout")
        env = config.part("env")
        rows = settings.rollout_size or settings.horizon * env.settings.copies
        fixed_size = not (env.cls.many_players or config.part("trainer").cls.whole_episodes)
        if fixed_size and settings.epochs == 1 and settings.batch_size >= rows:
            keys = ("updater.value_clip", "updater.target_kl", "updater.desired_kl")
            config.refuse_unused(*keys, because="each update is a single gradient step")

    @classmethod
    def env_extras(cls, settings: Settings) -> tuple[str, ...]:
        return ("state",) if settings.central_critic else ()

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        if not agent.memory_size:
            context.config.refuse_unused("updater.sequence", because="the encoder has no memory")
        self.critic = self.make_value_critic(CentralCritic if settings.central_critic else ValueCritic)
        self.optimiser = self.make_optimiser(agent, self.critic, self.aux, eps=1e-5, max_norm=settings.max_grad_norm)

    def steps_wanted(self, slots: int) -> int:
        return self.settings.rollout_size or super().steps_wanted(slots)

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
        if every := settings.bootstrap_every:
            ends = np.flatnonzero(array(rollout.last)).tolist()
            runs = itertools.pairwise([-1, *ends])
            rollout.last[[row for before, end in runs for row in range(before + every, end, every)]] = True
        rollout.add_advantages(self.reward(rollout), self.critic.of, settings.gamma, settings.gae_lambda)
        sequence = settings.sequence if agent.memory_size else 1

        if watches_kl := settings.target_kl or settings.desired_kl:
            # The weights that acted may be an update older than these.
            rollout.add(first_log_prob=rollout.predict(self._log_prob))

        epochs = (rollout.minibatches(settings.batch_size, self.rng, sequence) for _ in range(settings.epochs))
        steps = 0
        for batch in itertools.chain.from_iterable(epochs):
            features = agent.features(batch)
            policy = agent.distribution(features, batch.mask)
            if watches_kl and steps:
                kl = self._kl_so_far(policy, batch)
                if settings.desired_kl:
                    self._adapt_rate(kl / settings.desired_kl)
                if settings.target_kl and kl > _KL_MARGIN * settings.target_kl:
                    break
            advantage = standardise(batch.advantage) if settings.standardise else batch.advantage
            policy_loss = clipped_surrogate(policy, batch.action, batch.log_prob, advantage, clip)
            value_loss = self._value_loss(features, batch)
            loss = policy_loss + settings.value_weight * value_loss + self.aux(batch, features)
            self.optimiser.minimise(loss - entropy * policy.entropy().mean(), lr * self.lr_factor)
            steps += 1

        with torch.no_grad():
            change, divergence = _ratio_and_kl(policy.log_prob(batch.action), batch.log_prob)
        return ({"gradient_steps": steps} if settings.target_kl else {}) | {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": policy.entropy().mean(),
            "kl": divergence,
            "clipped": (abs(change) > clip).sum() / len(change),
            "explained_variance": 1 - rollout.advantage.var() / (rollout.target.var() + 1e-8),
            "value": rollout.value.mean(),
            "lr": lr * self.lr_factor,
        }

    def _value_loss(self, features: Tensor, batch: Batch) -> Tensor:
        if (clip := self.settings.value_clip) is None:
            return self.critic.loss(features, batch)
        return clipped_squared_error(self.critic.given(features, batch), batch.value, batch.target, clip(self.progress))

    def _log_prob(self, batch: Batch) -> Tensor:
        return self.agent.distribution(self.agent.features(batch), batch.mask).log_prob(batch.action)

    def _kl_so_far(self, policy: Distribution, batch: Batch) -> float:
        """From the policy with which the update began. The noise of dropout must not count, so it takes a new pass."""
        has_modes = self.agent.training
        with torch.no_grad(), eval_mode():
            log_prob = self._log_prob(batch) if has_modes else policy.log_prob(batch.action)
        return all_mean(float(_ratio_and_kl(log_prob, batch.first_log_prob)[1]))

    def _adapt_rate(self, share: float) -> None:
        """`share` is the KL divergence over the desired one. A rate that starts outside the bounds widens them."""
        step = 1 / _RATE_STEP if share > 2 else _RATE_STEP if share < 0.5 else 1
        peak = max(self.settings.lr.levels) or _LOWEST_RATE
        self.lr_factor = min(max(self.lr_factor * step, min(_LOWEST_RATE / peak, 1)), max(_HIGHEST_RATE / peak, 1))


def _ratio_and_kl(log_prob: Tensor, old_log_prob: Any) -> tuple[Any, Any]:
    """r − 1 for each row's probability ratio r, and mean(r − 1 − log r), which estimates KL(old ‖ new)."""
    log_ratio = alike(log_prob, old_log_prob) - old_log_prob
    change = provisional.library(log_ratio).expm1(log_ratio)
    return change, (change - log_ratio).mean()
