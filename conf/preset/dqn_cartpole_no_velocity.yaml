steps: 100_000
env: {copies: 16}
encoder: {name: lstm, size: 32}
# With less exploration and no layer_norm, some seeds settle on a reflex that needs no memory.
agent: {hidden: [64], normalise: true, dueling: true, layer_norm: true}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.01:0.3"}
updater:
  name: dqn
  gamma: 0.99
  lr: linear:7e-3:0
  n_step: 5
  double: false
  batch_size: 256
  sequence: 4
  burn_in: 2
  update_every: 256
  gradient_steps: 8
  target_every: 256
