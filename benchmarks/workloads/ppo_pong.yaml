# The Nature CNN, with the settings of Schulman et al. 2017.
preset: none
steps: 2048
env: {name: atari, id: PongNoFrameskip-v4, copies: 8}
agent: {name: ppo, hidden: [], normalise: false}
reward: {name: [env], env: {scale: false, clip: 1}}
updater: {horizon: 128, batch_size: 256, epochs: 4, gamma: 0.99, gae_lambda: 0.95, lr: 2.5e-4, clip: 0.1, entropy: 0.01}
evaluator: {episodes: 1}
