# The defaults of sb3-contrib.
preset: none
steps: 16_384
env: {name: cartpole, copies: 1}
agent: {name: trpo, hidden: [64, 64], activation: tanh, normalise: false}
reward: {name: [env], env: {scale: false}}
updater: {horizon: 2048, batch_size: 128, epochs: 10, gamma: 0.99, gae_lambda: 0.95, lr: 1e-3, cg_steps: 15}
