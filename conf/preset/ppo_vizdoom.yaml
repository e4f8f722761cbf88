# Doom's frames are dark and much alike, so each pixel is standardised.
# With a lower gamma, some seeds settle on one side.
steps: 20_000
env: {id: basic, copies: 4, screen_size: 24, wrappers: [NormalizeObservation]}
agent: {hidden: []}
encoder: {name: conv, channels: [8, 16]}
updater:
  name: ppo
  horizon: 256
  batch_size: 128
  epochs: 6
  lr: linear:7e-4:0
  gamma: 0.98
  gae_lambda: 0.8
