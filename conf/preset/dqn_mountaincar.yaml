steps: 120_000
# The velocity is under a tenth of the position's size.
agent: {normalise: true}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.07:0.2"}
updater:
  name: dqn
  lr: linear:2e-3:0
  n_step: 4
  batch_size: 128
  buffer_size: 50_000
  update_every: 16
  gradient_steps: 8
  target_every: 250
