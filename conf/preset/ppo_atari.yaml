steps: 10_000_000
env: {copies: 8}
agent: {hidden: []}
updater:
  name: ppo
  horizon: 128
  batch_size: 256
  epochs: 4
  lr: linear:2.5e-4:0
  clip: linear:0.1:0
  entropy: 0.01
reward: {env: {scale: false}}
