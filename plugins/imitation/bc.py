"""Behavioural cloning (Pomerleau 1991)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import runner
from runner import Schedule, setting
from runner.toolkit import Batch, policy_gradient

#: Beyond this many rows the decay falls in proportion, as a prior's weight does (Wang and Aitchison 2024).
_FEW_ROWS = 1000


class BC(runner.Updater[runner.StochasticPolicy]):
    """Raises the likelihood of the recorded actions, by one gradient step in each update."""

    @dataclass
    class Settings(runner.Updater.Settings):
        gamma: float = setting(0.99, "Not used: cloning has no return to discount.", low=0, high=1)
        lr: Schedule = setting("linear:1e-3:0")
        batch_size: int = setting(128, "Rows in a gradient step.", low=1)
        entropy: Schedule = setting(0.0, "The weight of the entropy bonus.", low=0)
        weight_decay: float = setting(
            1.0, "As AdamW's, after the encoder. Above 1,000 rows it falls in proportion.", low=0, initial=True
        )

    offline = True
    max_lag = None
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        config.refuse_unused("updater.gamma", because="updater=bc copies actions and uses no reward")
        for signal in config.parts("reward"):
            if signal.part != "env":
                raise runner.InputError(
                    f"updater=bc copies actions and uses no reward. Leave out reward=[{signal.name}]"
                )
        config.refuse_unused("reward", because="updater=bc copies actions and uses no reward")

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.optimiser = self.make_optimiser(agent, self.aux)
        self.rows: dict[str, np.ndarray] = {}
        self.weight_decay = settings.weight_decay

    def observe(self, steps: runner.Steps) -> None:
        self.rows = steps.rows()

    def update(self) -> dict[str, Any]:
        settings, agent = self.settings, self.agent
        lr, entropy_weight = settings.lr(self.progress), settings.entropy(self.progress)
        batch = Batch(self.rows, self.rng.integers(len(self.rows["action"]), size=settings.batch_size))
        features = agent.features(batch)
        policy = agent.distribution(features, batch.mask)
        # With every advantage at 1, the policy gradient's loss is the negative log-likelihood.
        loss, entropy = policy_gradient(policy, batch.action, np.ones(len(batch), np.float32)), policy.entropy().mean()
        self.optimiser.minimise(loss - entropy_weight * entropy + self.aux(batch, features), lr)
        self._decay(lr * self.weight_decay * min(1, _FEW_ROWS / len(self.rows["action"])))
        return {"policy_loss": loss, "entropy": entropy, "lr": lr}

    @torch.no_grad()
    def _decay(self, share: float) -> None:
        """Without it, a short recording's noise is learned by heart. An encoder may be pretrained, and is spared."""
        spared = set(self.agent.encoder.parameters())
        for weights in self.agent.parameters():
            if weights.ndim > 1 and weights.requires_grad and weights not in spared:
                weights.mul_(max(0, 1 - share))
