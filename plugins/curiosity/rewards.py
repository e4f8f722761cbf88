"""Rewards for surprise: the error of a model that learns from the agent's own steps."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import runner
from runner import Schedule, setting
from runner.toolkit import MLP, Adam, Batch, Moments, Rollout, all_gather, array, tensor
from runner_plugins.networks.fields import image_network

from .visits import Visits

_COLUMNS = ("observation", "action", "reward", "next_observation")
_LIMIT = 5.0
#: The rows over which the usual bonus is averaged.
_RECENT = 2048


class Embedding(nn.Module):
    """From each field of an observation to `size` numbers. It shares nothing with the agent's encoder."""

    def __init__(self, spaces: runner.Spaces, hidden: list[int], size: int) -> None:
        super().__init__()
        shapes = spaces.observation.fields
        found = {name: None if name == "vector" else image_network(shape) for name, shape in shapes.items()}
        self.images = nn.ModuleDict({name: network for name, network in found.items() if network is not None})
        width = sum(math.prod(shapes[name]) if network is None else network.size for name, network in found.items())
        self.dense = MLP(width, hidden, size, "relu", gain=1.0)

    def forward(self, fields: dict[str, Tensor]) -> Tensor:
        parts = [self.images[name](it) if name in self.images else it.flatten(1) for name, it in fields.items()]
        return self.dense(parts[0] if len(parts) == 1 else torch.cat(parts, 1))


class Surprise(runner.RewardSignal):
    """A subclass makes `optimiser`, and implements `error` and perhaps `loss`. The model sees each step once."""

    @dataclass
    class Settings(runner.RewardSignal.Settings):
        weight: float = setting(0.1)
        first_visits: bool = setting(False, "Pay only for an observation that the episode has not had before.")
        centre: bool = setting(True, "Subtract the recent mean, so that the bonus does not pay for staying alive.")
        lr: Schedule = setting(1e-3, "The model's learning rate.", low=0)
        batch_size: int = setting(256, "Rows in one of its gradient steps.", low=1)
        hidden: list[int] = setting([64], "Its hidden layers.", low=1, high=65_536)
        features: int = setting(32, "The size of the embedding that it predicts.", low=1, high=65_536)

    optimiser: Adam

    def __init__(self, settings: Any, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.seen = {name: Moments() for name in agent.spaces.observation.fields}
        #: Of the whole run, so that the reward fades as the world becomes known.
        self.errors = Moments()
        #: Of the latest bonuses.
        self.recent = Moments()
        #: The column rides along with the steps, since a batch from replay does not know its episodes.
        self.visits, self.column = Visits(), f"first_visit/{context.selection.name}"
        self.waiting: list[dict[str, np.ndarray]] = []

    def error(self, batch: Batch) -> Tensor:
        """The model's error on each row."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        return self.error(batch).mean()

    def inputs(self, observation: np.ndarray) -> dict[str, Tensor]:
        """Each number and pixel is standardised by itself, so that one which is seldom lit stands out."""
        fields = {}
        for name, field in self.agent.spaces.observation.split(observation).items():
            scores = field - np.float32(self.seen[name].mean)
            scores *= np.float32(1 / self.seen[name].std)
            fields[name] = self.context.tensor(scores.clip(-_LIMIT, _LIMIT, out=scores))
        return fields

    def observe(self, steps: runner.Steps) -> None:
        if self.settings.first_visits:
            steps.extras[self.column] = self.visits.new(steps)
        rollout = Rollout(steps)
        for name, field in self.agent.spaces.observation.split(rollout.next_observation).items():
            self.seen[name].add(field)
        error = rollout.predict(self.error)
        self.errors.add(error)
        bonus = self._bonus(error, rollout)
        self.recent.count = min(self.recent.count, max(0, _RECENT - len(bonus)))
        self.recent.add(bonus)
        self.waiting.append({name: rollout[name] for name in _COLUMNS} | {"bonus": bonus})

    def __call__(self, batch: Batch) -> np.ndarray:
        with torch.no_grad():
            bonus = self._bonus(array(self.error(batch)), batch)
        return bonus - float(self.recent.mean) if self.settings.centre else bonus

    def _bonus(self, error: np.ndarray, batch: Batch) -> np.ndarray:
        bonus = np.minimum(error / (float(self.errors.mean) + 1e-12), _LIMIT)
        return bonus * batch[self.column] if self.column in batch.columns else bonus

    def update(self) -> dict[str, float]:
        """An off-policy updater calls this after every few steps, so rows wait until they fill a batch."""
        count, size = sum(len(rows["reward"]) for rows in self.waiting), self.settings.batch_size
        if not (batches := min(all_gather(count // size))):
            return {}
        columns = {name: np.concatenate([rows[name] for rows in self.waiting]) for name in self.waiting[0]}
        self.waiting, losses = [], []
        for rows in np.array_split(self.rng.permutation(count), batches):
            loss = self.loss(Batch(columns, rows))
            self.optimiser.minimise(loss, self.settings.lr(self.progress))
            losses.append(loss.item())
        return {"loss": float(np.mean(losses)), "bonus": float(columns["bonus"].mean())}


class RND(Surprise):
    """Random network distillation: the error in imitating a fixed random network (Burda et al. 2018)."""

    def __init__(self, settings: Any, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.target = Embedding(agent.spaces, settings.hidden, settings.features).requires_grad_(False)
        # One layer deeper, as in the paper, so that it can fit the target wherever it has been trained.
        self.predictor = Embedding(agent.spaces, settings.hidden + settings.hidden[-1:], settings.features)
        self.optimiser = Adam(self.predictor)

    def error(self, batch: Batch) -> Tensor:
        inputs = self.inputs(batch.next_observation)
        return (self.predictor(inputs) - self.target(inputs)).square().mean(1)


class Curiosity(Surprise):
    """A forward model's error, in features that are trained to tell which action was taken (Pathak et al. 2017)."""

    @dataclass
    class Settings(Surprise.Settings):
        forward_share: float = setting(0.2, "The forward model's share of the loss.", low=0, high=1)

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        action, features = agent.spaces.action, settings.features
        self.sizes = [*action.choices, action.continuous]
        self.embed = Embedding(agent.spaces, settings.hidden, features)
        self.forward = MLP(features + sum(self.sizes), settings.hidden, features, "relu")
        self.inverse = MLP(2 * features, settings.hidden, sum(self.sizes), "relu")
        self.optimiser = Adam(self.embed, self.forward, self.inverse)

    def error(self, batch: Batch) -> Tensor:
        return self._forward_error(*self._embedded(batch))

    def loss(self, batch: Batch) -> Tensor:
        before, after, action = self._embedded(batch)
        *logits, values = self.inverse(torch.cat([before, after], 1)).split(self.sizes, 1)
        *choices, reals = action.split(self.sizes, 1)
        inverse = (values - reals).square().sum(1).mean() + sum(map(nn.functional.cross_entropy, logits, choices))
        # Only the inverse model shapes the features. The forward model would make them constant.
        forward = self._forward_error(before.detach(), after.detach(), action).mean()
        return torch.lerp(inverse, forward, self.settings.forward_share)

    def _embedded(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The features before and after each step, and its action, with the choices one-hot."""
        action, choices = batch.action.reshape(len(batch), -1), self.sizes[:-1]
        columns = [action[:, [index]] == np.arange(size) for index, size in enumerate(choices)]
        encoded = np.concatenate([*columns, action[:, len(choices) :].clip(-1, 1)], 1, dtype=np.float32)
        before, after = (self.embed(self.inputs(it)) for it in (batch.observation, batch.next_observation))
        # Left free, the features grow as the inverse model gets surer, and the forward error grows with them.
        before, after = (nn.functional.layer_norm(it, it.shape[1:]) for it in (before, after))
        return before, after, tensor(encoded, before.device)

    def _forward_error(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        return (self.forward(torch.cat([before, action], 1)) - after).square().mean(1)
