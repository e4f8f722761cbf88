steps: 1_000_000
env: {copies: 16}
updater: {name: ppo, horizon: 256, batch_size: 256, epochs: 4, gae_lambda: 0.94, lr: "linear:1e-3:0"}
