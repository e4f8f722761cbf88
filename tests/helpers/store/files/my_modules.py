"""A user's torch modules."""

from dataclasses import dataclass

import torch

import runner
from runner.toolkit import MLP, array


class Normed(runner.Encoder):
    """Its layers behave differently in training and in evaluation."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.size = 4
        self.linear = torch.nn.Linear(context.spaces.observation.shape[0], self.size)
        self.norm, self.dropout = torch.nn.BatchNorm1d(self.size), torch.nn.Dropout(0.2)

    def forward(self, x):
        return self.dropout(self.norm(self.linear(x))).tanh()


class Offset(runner.Agent):
    """Has a parameter outside its encoder and its head."""

    @dataclass
    class Settings(runner.Agent.Settings):
        hidden: list[int] = runner.setting([4], "The hidden layers.")
        activation: str = runner.setting("relu", "Their activation.")

    offers = explores = "actions"
    actions = ("continuous",)

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.offset = torch.nn.Parameter(torch.full((1,), 0.25))
        self.head = MLP(self.encoder.size, settings.hidden, 1, settings.activation)

    def greedy(self, features, mask=None):
        return (self.head(features) + self.offset).tanh()

    def explore(self, features, mask, noise, rng):
        return self.exploration(array(self.greedy(features)), mask, noise, self.progress, rng)


@runner.hookimpl
def runner_register(registry):
    registry.add("encoder", "normed", Normed)
    registry.add("agent", "offset", Offset)
