# From a temperature of 1, a third of so short a run is over before the policy follows the reward.
steps: 20_000
agent: {hidden: [128, 128]}
updater:
  name: crossq
  critic_hidden: [256, 256]
  warmup: 1000
  batch_size: 128
  gamma: 0.96
  lr: linear:2e-3:0
  temperature: 0.1
  policy_delay: 1
