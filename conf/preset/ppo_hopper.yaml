steps: 1_000_000
env: {copies: 1}
agent: {hidden: [256, 256], activation: relu, log_std: -2}
updater:
  name: ppo
  horizon: 512
  batch_size: 32
  epochs: 5
  gamma: 0.999
  gae_lambda: 0.99
  lr: 9.8e-5
  entropy: 0.0023
  value_weight: 0.84
  max_grad_norm: 0.7
