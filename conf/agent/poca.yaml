# @package _global_
# MA-POCA: PPO for groups that share a reward, and whose members may leave early.
agent: {name: stochastic, normalise: true}
updater: poca
reward: {env: {scale: true}}
