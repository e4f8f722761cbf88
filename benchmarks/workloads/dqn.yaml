preset: none
steps: 50_000
env: {name: cartpole, copies: 1}
encoder: identity
agent: {name: dqn, hidden: [256, 256], activation: relu, dueling: false, normalise: false}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.04:0.16"}
updater:
  gamma: 0.99
  lr: 2.3e-3
  batch_size: 64
  buffer_size: 100_000
  warmup: 1000
  update_every: 256
  gradient_steps: 128
  target_every: 10
  tau: 1
  double: false
  n_step: 1
  prioritised: false
  max_grad_norm: 10
evaluator: {episodes: 100}
