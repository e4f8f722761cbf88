steps: 100_000
env: {copies: 8}
encoder: lstm
agent: {hidden: [64], activation: relu}
updater:
  name: ppo
  horizon: 32
  batch_size: 256
  epochs: 10
  gamma: 0.99
  gae_lambda: 0.95
  lr: linear:1e-3:0
  clip: linear:0.2:0
  sequence: 8
