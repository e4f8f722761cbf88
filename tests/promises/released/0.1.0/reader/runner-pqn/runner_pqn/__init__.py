"""Parallelised Q-learning for Runner. The parts are named as text, so that other runs never import them."""

import runner


@runner.hookimpl
def runner_register(registry):
    registry.add("agent", "layer_norm_values", "runner_pqn.agent:LayerNormValues")
    registry.add("updater", "pqn", "runner_pqn.updater:PQN")
    registry.pair(
        "pqn",
        agent="layer_norm_values",
        updater="pqn",
        exploration={"name": "epsilon_greedy", "epsilon": "linear:1:0.05:0.2"},
    )
