# Doom's frames are dark and much alike, so nothing is learned in this time unless each pixel is standardised.
steps: 16_000
env: {id: basic, copies: 4, screen_size: 24, wrappers: [NormalizeObservation]}
agent: {hidden: []}
encoder: {name: conv, channels: [8, 16]}
updater:
  name: ppo
  horizon: 128
  batch_size: 128
  epochs: 4
  lr: linear:1e-3:0
  gamma: 0.95
  gae_lambda: 0.9
