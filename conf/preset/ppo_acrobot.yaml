steps: 1_000_000
env: {copies: 16}
updater: {name: ppo, horizon: 256, epochs: 4, gae_lambda: 0.94}
