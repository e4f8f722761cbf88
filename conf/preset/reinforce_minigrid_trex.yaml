# In long, wandering episodes, a short horizon keeps the noise of far-off steps out of each return.
steps: 150_000
env: {copies: 8}
updater: {name: reinforce, gamma: 0.95, lr: "linear:4e-3:0"}
