agent: ppo
env: acrobot
steps: 100_000
updater:
  lr: tag(log, interval(1e-5, 1e-2))
  epochs: int(interval(1, 20))
tune: {trials: 40, seeds: 3}
