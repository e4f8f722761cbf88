# @package _global_
# Soft actor-critic.
agent: squashed
updater: sac
env: {copies: 1}
