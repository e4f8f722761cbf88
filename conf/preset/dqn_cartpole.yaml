steps: 50_000
agent: {hidden: [256, 256]}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.04:0.16"}
updater:
  name: dqn
  lr: linear:2.3e-3:0
  gamma: 0.99
  batch_size: 64
  buffer_size: 100_000
  warmup: 1000
  update_every: 256
  gradient_steps: 128
  target_every: 10
