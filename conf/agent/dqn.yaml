# @package _global_
# Deep Q-learning.
agent: action_values
updater: dqn
exploration: epsilon_greedy
env: {copies: 1}
