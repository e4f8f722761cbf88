"""The three auxiliary tasks of UNREAL (Jaderberg et al. 2016). Each replays the latest steps through the encoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import runner
from runner import InputError, provisional, setting
from runner.toolkit import MLP, Batch, Categorical, ValueCritic, array, policy_gradient, squared_error
from runner_plugins.horde.cumulants import pixel_change
from runner_plugins.horde.recent import Recent


class Replayed(runner.AuxiliaryLoss):
    """A loss on rows from its own memory, whatever batch the updater drew. A subclass implements `replay`."""

    @dataclass
    class Settings(runner.AuxiliaryLoss.Settings):
        buffer_size: int = setting(2000, "The latest rows that it draws from.", low=1, high=10**7)

    def __init__(self, settings: Any, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.recent = Recent(settings.buffer_size, agent.spaces.observation)
        self.losses: list[float] = []

    @classmethod
    def trains_encoder(cls, selection: runner.Selection) -> str:
        return f"aux=[{selection.name}]"

    def replay(self) -> Tensor:
        raise NotImplementedError

    def observe(self, steps: runner.Steps) -> None:
        self.recent.add(steps)

    def loss(self, batch: Batch, features: Tensor) -> Tensor:
        loss = self.replay()
        self.losses.append(float(loss))
        return loss

    def update(self) -> dict[str, float]:
        losses, self.losses = self.losses, []
        return {"loss": float(np.mean(losses))} if losses else {}


@dataclass
class SequenceSettings(Replayed.Settings):
    sequences: int = setting(4, "Sequences in each gradient step.", low=1, high=65_536)
    sequence: int = setting(10, "Steps in each. Returns bootstrap at its end.", low=1, high=1000)


class PixelControl(Replayed):
    """Learns, by n-step Q-learning, how to change each cell of the image the most."""

    @dataclass
    class Settings(SequenceSettings):
        cell: int = setting(4, "Pixels along the side of a cell.", low=1)
        gamma: float = setting(0.9, "The discount of pixel change.", low=0, high=1)
        hidden: list[int] = setting([128], "Hidden layers, after the encoder.", low=1, high=65_536)

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        observation, action, where = agent.spaces.observation, agent.spaces.action, context.selection.where
        if not observation.images or action.kind != "discrete":
            raise InputError(
                f"{where} needs an image and discrete actions, and this env has {agent.spaces}.\n"
                f"Leave it out with '~aux={context.selection.name}'"
            )
        super().__init__(settings, agent, context)
        _, *sides = observation.images["image0"].shape
        if settings.cell > min(sides):
            raise InputError(f"{where}.cell must be at most {min(sides)}, the image's shorter side.")
        self.grid = [side // settings.cell for side in sides]
        outputs = (1 + action.choices[0]) * self.grid[0] * self.grid[1]
        self.head = MLP(agent.encoder.size, settings.hidden, outputs, "relu", gain=0.01)

    def values(self, batch: Batch, following: bool = False) -> Tensor:
        """`[row, action, cell]`, from a value and an advantage for each cell."""
        outputs = self.head(self.agent.features(batch, following)).unflatten(1, (-1, self.grid[0] * self.grid[1]))
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def changes(self, batch: Batch) -> np.ndarray:
        """`[row, cell]`. What does not fill a cell is cropped evenly from the edges."""
        change, cell, (down, across) = pixel_change(self.agent.spaces, batch), self.settings.cell, self.grid
        top, left = (side % cell // 2 for side in change.shape[1:])
        cropped = change[:, top : top + down * cell, left : left + across * cell]
        return cropped.reshape(-1, down, cell, across, cell).mean((2, 4)).reshape(len(batch), -1)

    def replay(self) -> Tensor:
        settings = self.settings
        batch = self.recent.sequences(settings.sequences, settings.sequence, self.rng)
        values = self.values(batch)
        after = batch.following(array(values), self.values)
        if batch.next_mask is not None:
            after = np.where(batch.next_mask[..., None], after, after.min(1, keepdims=True))
        target = batch.returns(self.changes(batch), settings.gamma, after.max(1))
        return squared_error(values[torch.arange(len(batch)), self.context.tensor(batch.action)], target)


class RewardPrediction(Replayed):
    """Tells from the last few observations whether the next reward is negative, zero or positive."""

    @dataclass
    class Settings(Replayed.Settings):
        batch_size: int = setting(8, "Rows in each gradient step. Half have a reward, if any do.", low=2, high=65_536)
        history: int = setting(3, "Observations that it sees, each encoded without memory.", low=1, high=100)
        hidden: list[int] = setting([128], "Hidden layers, after the encoder.", low=1, high=65_536)

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        provisional.refuse_reward_leak(config, "aux=[reward_prediction]", "Leave it out with '~aux=reward_prediction'")

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.head = MLP(settings.history * agent.encoder.size, settings.hidden, 3, "relu", gain=0.01)

    def draw(self) -> np.ndarray:
        """Rows `[sample, history]`, oldest first. At the start of an episode its first row is repeated."""
        recent, size = self.recent, self.settings.batch_size
        kept = recent.kept_rows()
        paid = recent.columns["reward"][kept] != 0
        pools = [pool for pool in (kept[paid], kept[~paid]) if len(pool)]
        rows = [np.append(self.rng.choice(pools[0], size // 2), self.rng.choice(pools[-1], size - size // 2))]
        preceding, linked = np.arange(len(recent)), kept[recent.following[kept] >= 0]
        preceding[recent.following[linked]] = linked
        for _ in range(self.settings.history - 1):
            rows.insert(0, preceding[rows[0]])
        return np.stack(rows, 1)

    def replay(self) -> Tensor:
        rows = self.draw()
        blank = np.zeros((rows.size, self.agent.memory_size), np.float32)
        frames = Batch({"observation": self.recent.batch(rows.reshape(-1)).observation, "memory": blank})
        guess = Categorical(self.head(self.agent.features(frames).reshape(len(rows), -1)))
        sign = np.sign(self.recent.columns["reward"][rows[:, -1]]).astype(np.int64)
        # With advantages of 1, this is the cross-entropy.
        return policy_gradient(guess, sign + 1, np.ones(len(rows), np.float32))


class ValueReplay(Replayed):
    """Trains the updater's critic again on recent sequences."""

    Settings = SequenceSettings

    transient = ("updater",)

    def attach(self, updater: Any) -> None:
        if not isinstance(getattr(updater, "critic", None), ValueCritic):
            raise InputError(
                f"{self.context.selection.where} trains a critic of states, and "
                f"updater={self.context.config.part('updater').name} has none here. Use a2c or ppo, or leave it out."
            )
        self.updater = updater

    def replay(self) -> Tensor:
        updater = self.updater
        batch = self.recent.sequences(self.settings.sequences, self.settings.sequence, self.rng)
        value = updater.critic.of(batch)
        after = batch.following(array(value), updater.critic.of)
        return squared_error(value, batch.returns(updater.reward(batch), updater.settings.gamma, after))
