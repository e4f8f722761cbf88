steps: 10_000_000
env: {copies: 16}
agent: {hidden: []}
updater: {name: a2c, entropy: 0.01, value_weight: 0.25}
reward: {env: {scale: false}}
