preset: none
steps: 100_000
env: {name: cartpole, copies: 8}
encoder: identity
agent: {name: ppo, hidden: [64, 64], activation: tanh, normalise: false}
reward: {name: [env], env: {scale: false}}
updater:
  horizon: 32
  batch_size: 256
  epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  lr: linear:1e-3:0
  clip: linear:0.2:0
  entropy: 0
  value_weight: 0.5
  max_grad_norm: 0.5
  standardise: true
evaluator: {episodes: 100}
