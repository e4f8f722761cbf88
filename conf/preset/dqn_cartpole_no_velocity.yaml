steps: 80_000
env: {copies: 16}
encoder: {name: lstm, size: 32}
agent: {hidden: [64], normalise: true, dueling: true}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.01:0.16"}
updater:
  name: dqn
  gamma: 0.98
  lr: linear:1e-2:0
  n_step: 5
  double: false
  batch_size: 512
  sequence: 4
  burn_in: 2
  update_every: 256
  gradient_steps: 8
  target_every: 256
