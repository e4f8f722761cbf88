steps: 100_000
env: {copies: 8}
updater:
  name: ppo
  horizon: 32
  batch_size: 256
  epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  lr: linear:1e-3:0
  clip: linear:0.2:0
agent: {normalise: false}
reward: {env: {scale: false}}
