# Three players learn to cover three landmarks. Add agent=ppo for independent critics, or agent=random for a baseline.
env: {name: simple_spread, copies: 16}
agent: mappo
updater: {horizon: 25, batch_size: 300, epochs: 8, lr: "linear:2e-3:0", gamma: 0.9, gae_lambda: 0.8, entropy: 0.01}
reward: {env: {scale: true}}
steps: 120_000
evaluator: {episodes: 100}
