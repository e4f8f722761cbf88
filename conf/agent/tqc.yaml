# @package _global_
# Truncated quantile critics.
agent: squashed
updater: tqc
env: {copies: 1}
