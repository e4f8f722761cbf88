steps: 100_000
env: {copies: 2}
updater: {name: trpo, horizon: 512, batch_size: 512, epochs: 20, damping: 1e-3, gae_lambda: 0.98}
agent: {normalise: false}
reward: {env: {scale: false}}
