# @package _global_
# Implicit Q-learning from the games in trainer.demos. A step is one update.
agent: {name: stochastic, hidden: [256, 256], activation: relu, tanh_mean: true, normalise: true}
updater: iql
trainer: offline
env: none
