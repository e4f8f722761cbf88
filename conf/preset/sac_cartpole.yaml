steps: 50_000
# CartPole is the default task, so `agent=sac env.id=Pendulum-v1` would otherwise get this preset too.
# So would a wrapper that makes its actions continuous.
env: {id: CartPole-v1}
agent: {hidden: [64, 64], normalise: true}
updater:
  name: sac
  lr: linear:2e-3:0
  n_step: 5
  batch_size: 128
  warmup: 1000
  update_every: 32
  gradient_steps: 8
  tau: 0.02
  target_entropy: 0.45
