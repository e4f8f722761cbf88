steps: 100_000
env: {copies: 4}
updater: {name: ppo, horizon: 1024, gamma: 0.9, lr: 1e-3}
agent: {log_std: -0.7}
