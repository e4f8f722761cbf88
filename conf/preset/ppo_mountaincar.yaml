steps: 1_000_000
env: {copies: 16}
updater: {name: ppo, horizon: 16, batch_size: 256, epochs: 4, gae_lambda: 0.98, lr: "linear:2e-3:0"}
