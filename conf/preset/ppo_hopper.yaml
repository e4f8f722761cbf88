steps: 1_000_000
env: {copies: 8}
agent: {log_std: -0.5}
# With a γ of 0.995 or more, some seeds learn to stand still, for a return of 1,000.
updater: {name: ppo, horizon: 256, batch_size: 256, gamma: 0.99, lr: "linear:5e-4:0"}
