# @package _global_
# A recurrent actor-critic with pixel control, reward prediction and value replay.
agent: {name: stochastic, hidden: [64], normalise: true}
encoder: lstm
updater: {name: a2c, horizon: 10, entropy: 0.01, gae_lambda: 0.95, standardise: true}
aux: [pixel_control, reward_prediction, value_replay]
