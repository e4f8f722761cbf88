agent: ppo
env: {name: gym, id: Acrobot-v1}
updater: {lr: 3e-4}
steps: 200_000
