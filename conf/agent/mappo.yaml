# @package _global_
# Multi-agent PPO: each player acts on its own observation, and the critic sees the global state.
agent: ppo
updater: {central_critic: true}
