"""Copies of an agent that only act, for trainers that collect away from the learner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

import runner
from runner import provisional
from runner.toolkit import array, tensor


def make_actor(context: runner.Context) -> runner.Agent:
    """An agent like that of the behaviour with this context, to be given its weights."""
    with provisional.OwnGlobals(0, with_torch=True):
        return runner.Behaviour(context, learns=False).agent


@dataclass(frozen=True)
class Weights:
    """All that an actor needs to act as the agent does now."""

    tensors: Mapping[str, np.ndarray]
    progress: float

    @classmethod
    def of(cls, agent: runner.Agent) -> Self:
        return cls({name: array(values) for name, values in agent.state_dict().items()}, agent.progress)

    def give(self, actor: runner.Agent) -> None:
        actor.load_state_dict({name: tensor(values) for name, values in self.tensors.items()})
        actor.progress = self.progress
