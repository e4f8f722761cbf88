# Doom's frames are dark and much alike, so each pixel is standardised. What counts is where the monster stands, which a
# dense layer finds sooner than convolutions do.
steps: 30_000
env: {id: basic, copies: 4, screen_size: 32, wrappers: [NormalizeObservation]}
agent: {hidden: []}
encoder: {name: mlp, hidden: [128], layer_norm: true}
updater:
  name: ppo
  batch_size: 128
  epochs: 6
  lr: linear:7e-4:0
  gamma: 0.98
  gae_lambda: 0.8
  entropy: 0.02
