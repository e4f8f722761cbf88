# A goal behind lava, which PPO finds with RND and not without it.
agent: ppo
env: {name: minigrid, id: MiniGrid-DistShift2-v0}
steps: 100_000
updater: {horizon: 128, batch_size: 256, epochs: 4, lr: 1e-3, entropy: 0.01}
reward: {name: [env, rnd], rnd: {weight: 0.3}}
