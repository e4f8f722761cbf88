# @package _global_
# Trust region policy optimisation.
agent: {name: stochastic, normalise: true}
updater: trpo
reward: {env: {scale: true}}
