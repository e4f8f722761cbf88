"""A horde in training: its targets for new steps, what its behaviour must cover, and its metrics."""

from typing import Any

import numpy as np

import runner
from runner.toolkit import Batch, Rollout

from .heads import Heads
from .questions import Questions

#: With more demons than this, only their mean error is logged.
_MOST_LOGGED = 20


class DemonTraining(runner.Stateful):
    transient = ("heads", "agent")

    def __init__(self, heads: Heads, agent: runner.Agent, context: runner.Context, correction: bool) -> None:
        self.heads, self.agent = heads, agent
        self.questions = Questions(heads, context, correction)
        #: The actions that the behaviour never takes.
        self.untried = np.flatnonzero(np.asarray(getattr(agent, "chances", ())) == 0)
        self.metrics: dict[str, float] = {}
        self._check_exploration()
        for policy in self.questions.policies.parts:
            if policy.possible is not None:
                self._check_covered(policy, policy.possible)

    def outputs(self, batch: Batch, following: bool) -> Any:
        return self.heads(self.agent.features(batch, following))

    def rollout_targets(self, rollout: Rollout) -> np.ndarray:
        return self.targets(rollout, *rollout.values(self.outputs))

    def targets(self, batch: Batch, outputs: np.ndarray, next_outputs: np.ndarray, sequences: int = 1) -> np.ndarray:
        for policy in self.questions.policies.parts if len(self.untried) else ():
            if policy.follows == "itself" and policy.possible is None:
                self._check_covered(policy, policy.allowed_probabilities(batch.observation, batch.mask).any(0))
        targets, error = self.questions.targets(batch, outputs, next_outputs, sequences)
        sizes = np.sqrt(np.einsum("rd,rd->d", error, error) / len(error))
        self.metrics = {"td_error": float(sizes.mean())}
        if len(sizes) <= _MOST_LOGGED:
            self.metrics |= {f"td_error/{name}": float(sizes[index]) for name, index in self.heads.index.items()}
        return self.heads.spread(targets)

    def _check_covered(self, policy: runner.TargetPolicy, possible: np.ndarray) -> None:
        if missed := [action for action in self.untried.tolist() if possible[action]]:
            raise policy.refusal(
                f"takes action {missed[0]}, which the behaviour never would, so no steps could answer it.\n"
                "Give that action a chance in agent.probabilities, or ask about another policy."
            )

    def _check_exploration(self) -> None:
        epsilon = getattr(self.agent.exploration.settings, "epsilon", None)
        if epsilon is None or hasattr(self.agent, "chances") or (epsilon(0.001) and epsilon(0.999)):
            return
        followed = getattr(self.agent.settings, "follow", None)
        for demon in self.heads.demons:
            if demon.policy.cls.follows != "behaviour" and demon.name != followed:
                raise runner.InputError(
                    f"exploration.epsilon leaves the behaviour greedy, so the demon {demon.name} takes actions that "
                    "it never would.\nKeep epsilon above 0, or give that demon policy: behaviour"
                )
