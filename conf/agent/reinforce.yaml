# @package _global_
# REINFORCE with a baseline, on whole episodes.
agent: {name: stochastic, normalise: true}
updater: reinforce
trainer: episodes
reward: {env: {scale: true}}
