steps: 100_000
env: {copies: 8}
updater: {name: ppo, horizon: 128, lr: 2.5e-4}
