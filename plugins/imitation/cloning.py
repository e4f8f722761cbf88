"""Behavioural cloning alongside another updater, as ML-Agents has it."""

import itertools
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

import runner
from runner import InputError, Schedule, setting
from runner.toolkit import Adam, Batch, Joint, Loss, Rollout, all_gather
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.games import joined


class Cloning(runner.AuxiliaryLoss):
    """Between the updater's updates, trains the policy to take the actions of demonstrations.

    It has an optimiser of its own, because an off-policy updater gives auxiliary losses to that of its critics.
    """

    @dataclass
    class Settings(runner.AuxiliaryLoss.Settings):
        weight: float = setting(1.0, "The factor of its learning rate.", low=0)
        demos: str = setting("", "A .demo file, a folder of games, or a local Minari dataset.", identity=False)
        lr: Schedule = setting(3e-4, "Its learning rate.", low=0)
        steps: int | None = setting(None, "The rate falls to 0 over this many of the agent's steps.", low=1)
        every: int = setting(256, "The agent's steps between its turns, at least.", low=1)
        epochs: int = setting(3, "Passes over the demonstrations in a turn.", low=1)
        batch_size: int = setting(256, "Rows in a gradient step.", low=1)
        most_rows: int | None = setting(None, "A pass ends after this many rows.", low=1)
        sequence: int = setting(16, "Steps that a recurrent encoder is run over, from an empty memory.", low=1)

    transient = ("demos",)
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.demos:
            raise InputError("aux.cloning.demos must name the games to imitate. Make some with: runner record")

    @classmethod
    def input_files(cls, settings: Settings) -> Sequence[bytes]:
        demos = Demos(settings.demos)
        return [demos.digest(demos.best(None))]

    def __init__(self, settings: Settings, agent: runner.Agent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        if not (
            agent.spaces.action.kind == "continuous" or hasattr(agent, "distribution") or hasattr(agent, "log_probs")
        ):
            raise InputError("aux=cloning needs continuous actions or a stochastic policy, such as agent=ppo has.")
        demos = Demos(settings.demos)
        rows = joined(demos.rows(demos.best(None), agent.spaces, masked=agent.uses_masks))
        count = len(rows["reward"])
        rows["memory"] = np.zeros((count, agent.memory_size), np.float32)
        self.demos = Rollout(runner.Steps.from_rows(rows, [count]))
        # A parameter belongs to one optimiser. So a copy takes the agent's weights, learns, and hands them back.
        self.copy: Any = deepcopy(agent)
        self.optimiser = Adam(self.copy)
        self.seen = self.turns = 0

    def parameters(self) -> Iterator[Tensor]:
        return iter(())

    def loss(self, batch: Batch, features: Tensor) -> Tensor:
        return Loss()

    def observe(self, steps: runner.Steps) -> None:
        self.seen += len(steps)

    def update(self) -> dict[str, float]:
        settings, seen = self.settings, sum(all_gather(self.seen))
        lr = settings.weight * settings.lr(self.progress) * (1 - seen / settings.steps if settings.steps else 1)
        if lr <= 0 or self.turns == seen // settings.every:
            return {}
        self.turns, losses = seen // settings.every, []
        sequence = settings.sequence if self.agent.memory_size else 1
        most = settings.most_rows and -(-settings.most_rows // settings.batch_size)
        self.copy.load_state_dict(self.agent.state_dict())
        for _ in range(settings.epochs):
            for batch in itertools.islice(self.demos.minibatches(settings.batch_size, self.rng, sequence), most):
                self.optimiser.minimise(loss := self._error(batch), lr)
                losses.append(loss.item())
        self.agent.load_state_dict(self.copy.state_dict())
        return {"loss": float(np.mean(losses)), "lr": lr}

    def _error(self, batch: Batch) -> Tensor:
        """Continuous actions are fitted by their squared error, which leaves the spread for exploring as it is."""
        features = self.copy.features(batch)
        if self.agent.spaces.action.kind == "continuous":
            return (self.copy.greedy(features, None) - self.context.tensor(batch.action)).square().mean()
        if getattr(self.copy, "branched", False):
            choices, gaussian = self.copy.branches(features, batch.mask)
            errors = gaussian[:, : self.copy.size].tanh() - self.context.tensor(batch.action[:, len(choices) :])
            return errors.square().sum(1).mean() - Joint(choices).log_prob(batch.action).mean()
        if not hasattr(self.copy, "distribution"):
            return nn.functional.nll_loss(self.copy.log_probs(features, batch.mask), self.context.tensor(batch.action))
        return -self.copy.distribution(features, batch.mask).log_prob(batch.action).mean()
