# Once every episode is the same, advantages are only noise. At a steady rate, PPO follows it and loses the way again.
steps: 60_000
env: {copies: 8}
updater: {name: ppo, horizon: 128, batch_size: 128, epochs: 5, lr: "linear:5e-4:0", clip: "linear:0.2:0"}
