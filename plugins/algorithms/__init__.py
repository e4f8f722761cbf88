"""The updaters of the standard algorithms, with their agents and explorations."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("agent", "stochastic", f"{__name__}.agents.stochastic:Stochastic")
    registry.add("agent", "action_values", f"{__name__}.agents.action_values:ActionValues")
    registry.add("agent", "quantiles", f"{__name__}.agents.quantiles:Quantiles", yields=True)
    registry.add("agent", "deterministic", f"{__name__}.agents.bounded:Deterministic")
    registry.add("agent", "squashed", f"{__name__}.agents.bounded:Squashed")
    registry.add("agent", "renormalised", f"{__name__}.crossq:Renormalised", yields=True)
    registry.add("agent", "random", f"{__name__}.agents.random:Random")
    registry.add("exploration", "own", f"{__name__}.explorations.own:Own")
    registry.add("exploration", "epsilon_greedy", f"{__name__}.explorations.choices:EpsilonGreedy")
    registry.add("exploration", "softmax", f"{__name__}.explorations.choices:Softmax")
    registry.add("exploration", "gaussian", f"{__name__}.explorations.noise:Gaussian")
    registry.add("exploration", "ornstein_uhlenbeck", f"{__name__}.explorations.noise:OrnsteinUhlenbeck")
    registry.add("exploration", "sde", f"{__name__}.explorations.sde:StateDependent", yields=True)
    registry.add("updater", "dqn", f"{__name__}.dqn:DQN")
    registry.add("updater", "qrdqn", f"{__name__}.qrdqn:QRDQN", yields=True)
    registry.add("updater", "ddpg", f"{__name__}.ddpg:DDPG")
    registry.add("updater", "td3", f"{__name__}.td3:TD3")
    registry.add("updater", "sac", f"{__name__}.sac:SAC")
    registry.add("updater", "tqc", f"{__name__}.tqc:TQC", yields=True)
    registry.add("updater", "iql", f"{__name__}.iql:IQL", yields=True)
    registry.add("updater", "td3bc", f"{__name__}.td3bc:TD3BC", yields=True)
    registry.add("updater", "crossq", f"{__name__}.crossq:CrossQ", yields=True)
    registry.add("updater", "droq", f"{__name__}.droq:DroQ", yields=True)
    registry.add("updater", "ppo", f"{__name__}.ppo:PPO")
    registry.add("updater", "poca", f"{__name__}.poca:POCA", yields=True)
    registry.add("updater", "a2c", f"{__name__}.a2c:A2C")
    registry.add("updater", "trpo", f"{__name__}.trpo:TRPO")
    registry.add("updater", "reinforce", f"{__name__}.reinforce:Reinforce")
    registry.add("reward", "env", f"{__name__}.env_reward:EnvReward")
