steps: 1_000_000
env: {copies: 8}
agent: {log_std: -0.7}
# With a γ of 0.999 the hopper learns to stand still, for a return of 1,000.
updater: {name: ppo, horizon: 256, batch_size: 256, gamma: 0.995, lr: "linear:7e-4:0"}
