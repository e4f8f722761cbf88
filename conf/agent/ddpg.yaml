# @package _global_
# Deep deterministic policy gradient.
agent: deterministic
updater: ddpg
exploration: gaussian
env: {copies: 1}
