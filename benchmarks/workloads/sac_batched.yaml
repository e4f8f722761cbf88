# Stable-Baselines3's defaults, with one gradient step of 1,024 rows for each step of the 256 copies.
preset: none
steps: 512_000
env: {name: vector, id: "benchmarks/simulators.py:Pendulums", copies: 256}
encoder: identity
agent: {name: sac, hidden: [256, 256], activation: relu, normalise: false}
updater:
  gamma: 0.99
  lr: 3e-4
  batch_size: 1024
  buffer_size: 1_000_000
  warmup: 256
  update_every: 256
  gradient_steps: 1
  tau: 0.005
  n_step: 1
  prioritised: false
  temperature: 1
  learn_temperature: true
evaluator: {episodes: 100}
