steps: 1_000_000
env: {copies: 16}
updater: {name: ppo, horizon: 1024, epochs: 4, gamma: 0.999, gae_lambda: 0.98, entropy: 0.01}
agent: {normalise: false}
reward: {env: {scale: false}}
