steps: 50_000
agent: {hidden: [64, 64]}
exploration: {name: sde, every: 32, log_std: -3.67}
updater:
  name: sac
  buffer_size: 50_000
  batch_size: 512
  warmup: 0
  update_every: 32
  gradient_steps: 32
  gamma: 0.9999
  tau: 0.01
  temperature: 0.1
  learn_temperature: false
