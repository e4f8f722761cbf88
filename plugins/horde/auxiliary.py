"""Demons beside any agent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

import runner
from runner import Schedule, provisional, setting
from runner.toolkit import Adam, Batch, Loss, Rollout, array

from .declarations import Demon, HordeSettings, demons_of, parts_of
from .heads import Heads
from .recent import Recent
from .training import DemonTraining


class Horde(runner.AuxiliaryLoss):
    """General value functions that read the agent's features, and may shape them (Sutton et al. 2011).

    Beside an on-policy updater, their targets are a column of each rollout and they share its pass through the encoder.
    A batch from replay has no sequences to make returns from, so there they draw as many rows from a memory of theirs.
    """

    @dataclass
    class Settings(HordeSettings, runner.AuxiliaryLoss.Settings):
        lr: Schedule | None = setting(None, "For demons that leave the encoder alone; the updater's if null.", low=0)
        buffer_size: int = setting(10_000, "Beside replay: the latest rows that demons learn from.", low=1, high=10**7)
        sequence: int = setting(8, "Beside replay: the steps in each of their sequences.", low=1, high=1000)

    settings: Settings

    @classmethod
    def inner_parts(cls, selection: runner.Selection) -> Sequence[runner.Selection]:
        return parts_of(selection)

    @classmethod
    def trains_encoder(cls, selection: runner.Selection) -> str:
        first = demons_of(selection)[0]
        return f"the demon {first.name}" if first.trains_encoder else ""

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if config.part("agent").cls.offers == "demons":
            raise runner.InputError("aux=[horde] adds demons to another agent. Declare this one's in agent.demons")
        for horde in (it for it in config.parts("aux") if it.cls is cls):
            if name := _shaped_by_reward(demons_of(horde)):
                provisional.refuse_reward_leak(
                    config, f"The demon {name}", "Give it trains_encoder: false, or another cumulant."
                )

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.heads = Heads(agent.encoder.size, context)
        self.demon_training = DemonTraining(self.heads, agent, context, settings.correction)
        replays = context.config.part("updater").cls.max_lag is None
        self.recent = Recent(settings.buffer_size, agent.spaces.observation) if replays else None
        # In the updater's optimiser, these demons would still reach the agent, through the cut of the gradient's norm.
        self.optimiser = Adam(self.heads.nets["watching"]) if "watching" in self.heads.nets else None
        self.column = f"targets/{context.selection.name}"
        self.losses: list[float] = []

    def parameters(self) -> Iterator[Tensor]:
        return self.heads.nets["shaping"].parameters() if "shaping" in self.heads.nets else iter(())

    def observe(self, steps: runner.Steps) -> None:
        if self.recent is not None:
            self.recent.add(steps)
            return
        targets = self.demon_training.rollout_targets(Rollout(steps))
        by_slot = np.zeros((*steps.valid.T.shape, targets.shape[1]), np.float32)
        by_slot[steps.valid.T] = targets
        steps.extras[self.column] = by_slot.swapaxes(0, 1)

    def loss(self, batch: Batch, features: Tensor) -> Tensor:
        if self.recent is None:
            targets = batch[self.column]
        else:
            length = self.settings.sequence
            batch = self.recent.sequences(-(-len(batch) // length), length, self.rng)
            features = self.agent.features(batch)
            outputs = array(self.heads(features.detach()))
            next_outputs = batch.following(outputs, self.demon_training.outputs)
            targets = self.demon_training.targets(batch, outputs, next_outputs, batch.count)
        losses = {group: self.heads.loss(group, features, batch, targets) for group in self.heads.nets}
        if self.optimiser is not None:
            lr = self.settings.lr or self.context.config.part("updater").settings.lr
            self.optimiser.minimise(losses["watching"], lr(self.progress))
        self.losses.append(sum(map(float, losses.values())))
        return losses.get("shaping", Loss())

    def update(self) -> dict[str, float]:
        losses, self.losses = self.losses, []
        return {"loss": float(np.mean(losses)), **self.demon_training.metrics} if losses else {}


def _shaped_by_reward(demons: Sequence[Demon]) -> str | None:
    """A demon that trains the encoder on the env's reward, or on the errors of one that sums it."""
    paid = {it.name for it in demons if it.cumulant.part == "reward"}
    paid |= {it.name for it in demons if it.cumulant.part == "prediction_error" and it.cumulant.settings.of in paid}
    return next((it.name for it in demons if it.trains_encoder and it.name in paid), None)
