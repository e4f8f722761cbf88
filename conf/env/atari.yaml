# @package _global_
# Any Atari game, named by env.id. Rewards are clipped for learning.
env: atari
reward: {env: {clip: 1}}
