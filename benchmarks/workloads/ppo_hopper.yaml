# Stable-Baselines3's defaults.
preset: none
steps: 10_240
env: {name: hopper, copies: 1}
agent: {name: ppo, hidden: [64, 64], activation: tanh, normalise: false}
reward: {name: [env], env: {scale: false}}
updater: {horizon: 2048, batch_size: 64, epochs: 10, gamma: 0.99, gae_lambda: 0.95, lr: 3e-4, clip: 0.2, entropy: 0}
