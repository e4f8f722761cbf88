# Stable-Baselines3's defaults.
preset: none
steps: 10_000
env: {name: acrobot, copies: 1}
agent: {name: a2c, hidden: [64, 64], activation: tanh, normalise: false}
reward: {name: [env], env: {scale: false}}
updater: {horizon: 5, gamma: 0.99, gae_lambda: 1, lr: 7e-4, entropy: 0}
