steps: 100_000
agent: {hidden: [256]}
exploration: {name: epsilon_greedy, epsilon: 0.2}
replay: her
updater:
  name: dqn
  gamma: 0.98
  lr: 1e-3
  batch_size: 128
  update_every: 240
  gradient_steps: 40
  target_every: 240
  tau: 0.05
