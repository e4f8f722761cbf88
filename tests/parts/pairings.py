"""Checked by mypy, which also fails on an `ignore` that is not needed. So each wrong pairing here must be an error.

It is never run, and names `runner_plugins` by its folder, as mypy does.
"""

import runner
from plugins.algorithms.agents.action_values import ActionValues
from plugins.algorithms.agents.bounded import Deterministic, Squashed
from plugins.algorithms.agents.stochastic import Stochastic
from plugins.algorithms.ddpg import DDPG
from plugins.algorithms.dqn import DQN
from plugins.algorithms.ppo import PPO
from plugins.algorithms.sac import SAC
from runner.toolkit import Batch


def right(context: runner.Context, policy: Stochastic, q: ActionValues, actor: Deterministic, soft: Squashed) -> None:
    PPO(PPO.Settings(), policy, context)
    DQN(DQN.Settings(), q, context)
    DDPG(DDPG.Settings(), actor, context)
    SAC(SAC.Settings(), soft, context)


def wrong(context: runner.Context, policy: Stochastic, q: ActionValues, actor: Deterministic, soft: Squashed) -> None:
    PPO(PPO.Settings(), q, context)  # type: ignore[arg-type]
    DQN(DQN.Settings(), policy, context)  # type: ignore[arg-type]
    DDPG(DDPG.Settings(), soft, context)  # type: ignore[arg-type]
    SAC(SAC.Settings(), actor, context)  # type: ignore[arg-type]


class Confused(runner.Updater[runner.QFunction]):
    def estimate_values(self, batch: Batch) -> None:
        self.agent.distribution(self.agent.features(batch))  # type: ignore[attr-defined]
