preset: none
steps: 5000
env: {name: pendulum, copies: 1}
encoder: identity
agent: {name: tqc, hidden: [256, 256], activation: relu, normalise: false}
updater:
  gamma: 0.99
  lr: 1e-3
  batch_size: 256
  buffer_size: 1_000_000
  warmup: 100
  update_every: 1
  gradient_steps: 1
  tau: 0.005
  n_step: 1
  prioritised: false
  temperature: 1
  learn_temperature: true
  critic_count: 2
  quantiles: 25
  drop: 2
evaluator: {episodes: 100}
