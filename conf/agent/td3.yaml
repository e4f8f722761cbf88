# @package _global_
# Twin delayed DDPG.
agent: deterministic
updater: td3
exploration: gaussian
env: {copies: 1}
