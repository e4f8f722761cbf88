seed: 0
steps: 32
episodes: null
updates: null
stop_at_return: null
stop_after: null
init_from: null
continue_from: null
frozen: false
behaviours: {}
root: runs
study: default
run_dir: parent
fresh: false
preset: none
plugins: []
device: cpu
threads: 1
log_every: 1000
agent:
  name: ppo
  part: stochastic
  normalise: true
  hidden:
  - 6
  activation: tanh
  log_std: 0.0
updater:
  name: ppo
  gamma: 0.99
  lr: linear:0.01:0
  horizon: 8
  batch_size: 64
  epochs: 2
  gae_lambda: 0.95
  clip: 0.2
  entropy: 0.0
  value_weight: 0.5
  max_grad_norm: 0.5
  standardise: true
  critic_hidden: null
  central_critic: false
  sequence: 16
trainer:
  name: steps
env:
  name: gym
  copies: 2
  workers: 0
  frame_stack: 1
  masks: true
  timeout: 300.0
  restarts: 3
  id: my_envs.py:Corridor
  kwargs: {}
  max_episode_steps: null
  wrappers: []
encoder:
  name: auto
exploration:
  name: own
evaluator:
  name: episodes
  every: null
  episodes: 2
  copies: 10
  max_steps: 30
  explore: false
  lesson: null
reward:
  name:
  - env
  env:
    weight: 1.0
    scale: true
    clip: null
aux:
  name: []
coach:
  name: []
callbacks:
  name:
  - checkpoint
  checkpoint:
    every: 180s
    keep: 0
evaluators:
  name: []
