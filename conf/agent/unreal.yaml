# @package _global_
# A recurrent actor-critic with pixel control, reward prediction and value replay.
agent: {name: stochastic, hidden: []}
encoder: lstm
updater: {name: a2c, horizon: 10, entropy: 0.01, gae_lambda: 0.95}
aux: [pixel_control, reward_prediction, value_replay]
