"""A user's encoders whose layers have state, or draw at random."""

from torch import nn

import runner


class BatchNorm(runner.Encoder):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.size = 16
        self.layers = nn.Sequential(nn.Linear(context.spaces.observation.shape[0], 16), self.middle(), nn.Tanh())

    def middle(self):
        return nn.BatchNorm1d(16)

    def forward(self, observation):
        return self.layers(observation)


class Dropout(BatchNorm):
    def middle(self):
        return nn.Dropout(0.2)


@runner.hookimpl
def runner_register(registry):
    registry.add("encoder", "batchnorm", BatchNorm)
    registry.add("encoder", "dropout", Dropout)
