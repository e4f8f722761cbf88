steps: 50_000
agent: {hidden: [128, 128], normalise: true}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.04:0.16"}
updater:
  name: dqn
  lr: linear:1e-3:0
  n_step: 5
  batch_size: 64
  buffer_size: 100_000
  update_every: 256
  gradient_steps: 128
  target_every: 10
