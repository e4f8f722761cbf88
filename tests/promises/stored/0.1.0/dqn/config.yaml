seed: 0
steps: 128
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
run_dir: dqn
fresh: false
preset: none
plugins: []
device: cpu
threads: 1
log_every: 1000
agent:
  name: dqn
  part: action_values
  normalise: false
  hidden:
  - 8
  activation: relu
  dueling: false
updater:
  name: dqn
  gamma: 0.99
  lr: 0.0005
  buffer_size: 100000
  batch_size: 8
  warmup: 16
  update_every: 4
  gradient_steps: 1
  target_every: 16
  tau: 1.0
  n_step: 1
  prioritised: false
  priority_alpha: 0.6
  priority_beta: linear:0.4:1
  double: true
  max_grad_norm: 10.0
trainer:
  name: steps
env:
  name: cartpole
  part: gym
  copies: 1
  workers: 0
  frame_stack: 1
  masks: true
  timeout: 300.0
  restarts: 3
  id: CartPole-v1
  kwargs: {}
  max_episode_steps: null
  wrappers: []
encoder:
  name: auto
exploration:
  name: epsilon_greedy
  epsilon: linear:1:0.05:0.1
evaluator:
  name: episodes
  every: null
  episodes: 2
  copies: 10
  max_steps: 10000
  explore: false
  lesson: null
reward:
  name:
  - env
  env:
    weight: 1.0
    scale: false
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
