# @package _global_
# Multi-agent PPO: each player acts on its own observation, and the critic sees the global state.
agent: stochastic
updater: {name: ppo, central_critic: true}
