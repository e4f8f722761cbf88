steps: 100_000
agent: {hidden: [256, 256]}
exploration: {name: epsilon_greedy, epsilon: "linear:1:0.1:0.12"}
updater:
  name: dqn
  lr: linear:6.3e-4:0
  gamma: 0.99
  batch_size: 128
  buffer_size: 50_000
  warmup: 0
  update_every: 4
  gradient_steps: 4
  target_every: 250
