"""Action values from a network with layer normalisation, which keeps bootstrapping stable without a target."""

import itertools
from dataclasses import dataclass

import torch
from torch import nn

import runner
from runner import setting


class LayerNormValues(runner.Agent):
    """Q(s, a) for each of a discrete set of actions, with every hidden layer normalised."""

    @dataclass
    class Settings(runner.Agent.Settings):
        hidden: list[int] = setting([128, 128], "Hidden layers, after the encoder.", low=1)

    explores = "action values"
    actions = ("discrete",)
    # Declared here, so that the class is seen to be a runner.QFunction before any is made.
    values: nn.Sequential

    def __init__(self, settings, context):
        super().__init__(settings, context)
        sizes = [self.encoder.size, *settings.hidden]
        self.values = nn.Sequential()
        for inputs, outputs in itertools.pairwise(sizes):
            self.values.extend([nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()])
        self.values.append(nn.Linear(sizes[-1], self.spaces.action.choices[0]))

    def greedy(self, features, mask):
        values = self.values(features)
        return (values if mask is None else torch.where(mask, values, -torch.inf)).argmax(1)

    def explore(self, features, mask, noise, rng):
        return self.exploration(self.values(features).numpy(force=True), mask, noise, self.progress, rng)
