# ppo_batched on a simulator in torch. For a GPU, add env.kwargs.device=cuda device=cuda.
preset: none
steps: 1_000_000
env: {name: vector, id: "benchmarks/simulators.py:TensorCartPoles", copies: 1024}
encoder: identity
agent: {name: ppo, hidden: [64, 64], activation: tanh, normalise: false}
reward: {name: [env], env: {scale: false}}
updater:
  horizon: 32
  batch_size: 8192
  epochs: 2
  gamma: 0.99
  gae_lambda: 0.95
  lr: 3e-3
  clip: 0.2
  entropy: 0
  value_weight: 0.5
  max_grad_norm: 0.5
  standardise: true
evaluator: {episodes: 100}
