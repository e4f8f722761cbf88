steps: 120_000
agent: {hidden: [256, 256]}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.07:0.2"}
updater:
  name: dqn
  lr: linear:4e-3:0
  gamma: 0.98
  batch_size: 128
  buffer_size: 10_000
  warmup: 1000
  update_every: 16
  gradient_steps: 8
  target_every: 600
