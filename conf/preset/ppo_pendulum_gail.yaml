# Games that mostly stand upright are easily told from a falling agent. A smoother discriminator still shows the way up,
# and one that remembers the agent's early falls goes on rewarding haste. Without actions, it cannot tell the agent by
# its exploration.
steps: 200_000
env: {copies: 16}
updater:
  name: ppo
  horizon: 128
  batch_size: 256
  gamma: 0.97
  gae_lambda: 0.9
  lr: linear:2e-3:0
  entropy: linear:0.003:0
agent: {log_std: -0.3}
reward: {gail: {actions: false, smoothing: 0.5, noise: 0.3, buffer_size: 200_000}}
