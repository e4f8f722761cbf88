steps: 100_000
agent: {hidden: [64, 64], quantiles: 25}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.1:0.12"}
updater:
  name: qrdqn
  lr: linear:2e-3:0
  double: false
  n_step: 3
  batch_size: 128
  buffer_size: 50_000
  update_every: 16
  gradient_steps: 8
  target_every: 250
