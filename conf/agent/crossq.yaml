# @package _global_
# SAC with batch renormalisation in place of target networks.
agent: renormalised
updater: crossq
env: {copies: 1}
