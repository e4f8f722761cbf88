steps: 1_000_000
env: {copies: 16}
agent: {normalise: false}
reward: {env: {scale: false}}
updater:
  name: ppo
  horizon: 256
  batch_size: 256
  epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  entropy: 0.01
  lr: linear:2e-3:0
