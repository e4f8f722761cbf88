steps: 500_000
env: {copies: 8}
updater:
  name: a2c
  lr: linear:7e-4:0
agent: {normalise: false}
reward: {env: {scale: false}}
