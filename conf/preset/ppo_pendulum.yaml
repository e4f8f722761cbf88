steps: 100_000
env: {copies: 4}
agent: {log_std: -0.7}
updater: {name: ppo, horizon: 256, batch_size: 128, gamma: 0.95, lr: "linear:2e-3:0"}
