steps: 17_000
agent: {hidden: [128, 128], normalise: true}
updater:
  name: droq
  batch_size: 128
  gamma: 0.95
  lr: linear:4e-3:0
  tau: 0.03
  temperature: 0.1
  gradient_steps: 6
  policy_delay: 3
  dropout: 0.005
