# @package _global_
# Demons alone, under a fixed behaviour or one control demon.
agent: horde
updater: horde
exploration: epsilon_greedy
evaluators: [predictions]
