preset: none
steps: 4000
env: {name: pendulum, copies: 1}
encoder: identity
agent: {name: crossq, hidden: [256, 256], activation: relu, normalise: false, renorm_momentum: 0.01, renorm_warmup: 100_000}
updater:
  critic_hidden: [256, 256]
  gamma: 0.99
  lr: 1e-3
  batch_size: 256
  buffer_size: 1_000_000
  warmup: 100
  update_every: 1
  gradient_steps: 1
  policy_delay: 3
  n_step: 1
  prioritised: false
  temperature: 1
  learn_temperature: true
evaluator: {episodes: 100}
