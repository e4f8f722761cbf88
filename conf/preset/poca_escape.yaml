# @package _global_
# It names no updater, so that agent=ppo can take it as the control.
steps: 16_000
updater: {horizon: 32, batch_size: 256, epochs: 4, lr: linear:3e-3:0, gamma: 0.95, entropy: 0.005}
