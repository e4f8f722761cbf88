# @package _global_
# Advantage actor-critic.
agent: {name: stochastic, normalise: true}
updater: a2c
reward: {env: {scale: true}}
