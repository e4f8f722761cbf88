steps: 500_000
env: {copies: 8}
updater:
  name: reinforce
  lr: linear:5e-3:0
