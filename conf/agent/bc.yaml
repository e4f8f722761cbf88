# @package _global_
# Behavioural cloning of the games in trainer.demos. A step is one update.
agent: stochastic
updater: bc
trainer: offline
steps: 5000
log_every: 100
