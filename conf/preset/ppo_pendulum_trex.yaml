# A learned reward seldom punishes speed as the env's does. With a short horizon, or a spread that shrinks early, PPO
# then settles for spinning.
steps: 200_000
env: {copies: 16}
updater:
  name: ppo
  horizon: 128
  batch_size: 256
  gamma: 0.97
  gae_lambda: 0.9
  lr: linear:2e-3:0
  entropy: linear:0.01:0
agent: {log_std: -0.3}
