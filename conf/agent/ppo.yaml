# @package _global_
# Proximal policy optimisation.
agent: stochastic
updater: ppo
