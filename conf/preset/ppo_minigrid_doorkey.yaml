steps: 100_000
env: {copies: 8}
# At a constant rate, a policy that has solved the room can lose it again.
updater: {name: ppo, horizon: 128, batch_size: 128, entropy: 0.01, lr: "linear:1e-3:0"}
