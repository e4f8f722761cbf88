# @package _global_
defaults:
  - override /env: gym
env:
  id: Acrobot-v1
