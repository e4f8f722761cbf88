steps: 100_000
agent: {hidden: [128, 128], normalise: true}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.03:0.12"}
updater:
  name: dqn
  lr: linear:1e-3:0
  n_step: 3
  batch_size: 128
  buffer_size: 50_000
  update_every: 16
  gradient_steps: 8
  target_every: 250
