# @package _global_
# TD3 with behavioural cloning, from the games in trainer.demos. A step is one update.
agent: {name: deterministic, normalise: true}
updater: td3bc
exploration: gaussian
trainer: offline
env: none
