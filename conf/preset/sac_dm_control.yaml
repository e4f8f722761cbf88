# 100,000 control steps.
steps: 25_000
env: {id: cartpole/swingup, frame_skip: 4}
agent: {hidden: [64, 64]}
updater: {name: sac, lr: 2e-3, batch_size: 128, tau: 0.01, n_step: 2, warmup: 500}
