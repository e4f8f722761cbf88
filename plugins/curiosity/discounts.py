"""A discount of its own for a reward signal, under an updater that has one discount and one value.

If V is a signal's value at its own discount γ′, then r + γ′V(s′) = r + (γ′ − γ)V(s′) + γV(s′). So with the middle term
added to its reward, the signal has the value V at the updater's discount γ.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import runner
from runner import InputError, Schedule, setting
from runner.toolkit import Adam, Batch, Rollout, all_gather, array, discounted_sums

from .rewards import Embedding

_LAMBDA = 0.95
_COLUMNS = ("observation", "next_observation", "terminated", "last")


class Discounts(runner.RewardSignal):
    """Gives other reward signals discounts of their own. List it after them."""

    @dataclass
    class Settings(runner.RewardSignal.Settings):
        gammas: dict[str, float] = setting({}, "By the name of a reward signal, its discount.")
        hidden: list[int] = setting([64], "The hidden layers of the network for their values.", low=1, high=65_536)
        lr: Schedule = setting(1e-3, "Its learning rate.", low=0)
        batch_size: int = setting(256, "Rows in one of its gradient steps.", low=1)

    transient = ("signals", "gamma", "gammas")
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        *earlier, last = config.parts("reward")
        names = {it.name for it in earlier}
        if last.cls is not cls or not settings.gammas or not names >= settings.gammas.keys():
            raise InputError(
                "reward.discounts.gammas must name signals that are listed before it, and it comes last:\n"
                "reward=[env,rnd,discounts] reward.discounts.gammas.rnd=0.9"
            )
        for name in (name for name, it in settings.gammas.items() if not 0 <= it <= 1):
            raise InputError(f"reward.discounts.gammas.{name} must be from 0 to 1.")

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.gamma = context.config.part("updater").settings.gamma
        self.gammas = np.array([*settings.gammas.values()], np.float32)
        self.network = Embedding(agent.spaces, settings.hidden, len(settings.gammas))
        self.optimiser = Adam(self.network)
        self.waiting: list[dict[str, np.ndarray]] = []

    def attach_signals(self, signals: Mapping[str, runner.RewardSignal]) -> None:
        self.signals = [signals[name] for name in self.settings.gammas]

    def values(self, observation: np.ndarray) -> Tensor:
        """`[row, signal]`."""
        fields = self.agent.spaces.observation.split(observation)
        return self.network({name: self.agent.rescale(name, self.context.tensor(it)) for name, it in fields.items()})

    def __call__(self, batch: Batch) -> np.ndarray:
        with torch.no_grad():
            return array(self.values(batch.next_observation)) @ (self.gammas - self.gamma) * ~batch.terminated

    def observe(self, steps: runner.Steps) -> None:
        rollout = Rollout(steps)
        rewards = np.stack([np.asarray(it(rollout), np.float32) * it.settings.weight for it in self.signals], 1)
        self.waiting.append({name: rollout[name] for name in _COLUMNS} | {"reward": rewards})

    def update(self) -> dict[str, float]:
        """One pass of TD(λ), once the new rows fill a batch."""
        count, size = sum(len(rows["reward"]) for rows in self.waiting), self.settings.batch_size
        if not (batches := min(all_gather(count // size))):
            return {}
        rows = Batch({name: np.concatenate([it[name] for it in self.waiting]) for name in self.waiting[0]})
        with torch.no_grad():
            value, following = (
                np.concatenate([array(self.values(piece)) for piece in np.array_split(it, batches)])
                for it in (rows.observation, rows.next_observation)
            )
        error = rows.reward + self.gammas * ~rows.terminated[:, None] * following - value
        target = value + discounted_sums(error, _LAMBDA * self.gammas * ~rows.last[:, None])
        self.waiting = []
        for part in np.array_split(self.rng.permutation(count), batches):
            loss = (self.values(rows.observation[part]) - self.context.tensor(target[part])).square().mean()
            self.optimiser.minimise(loss, self.settings.lr(self.progress))
        return {"loss": loss.item(), "value": float(value.mean())}
