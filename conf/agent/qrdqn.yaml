# @package _global_
# Deep Q-learning by quantile regression.
agent: quantiles
updater: qrdqn
exploration: epsilon_greedy
env: {copies: 1}
