# @package _global_
# Proximal policy optimisation.
agent: {name: stochastic, normalise: true}
updater: ppo
reward: {env: {scale: true}}
