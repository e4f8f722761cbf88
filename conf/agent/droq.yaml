# @package _global_
# SAC with dropout in its critics, and 20 of their steps for each env step.
agent: squashed
updater: droq
env: {copies: 1}
