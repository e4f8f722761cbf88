# PPO with RND, on a task that pays only for finding a key, unlocking a room, and trading the key for the ball in it.
agent: ppo
env: {name: minigrid, id: MiniGrid-KeyCorridorS3R2-v0, copies: 16}
steps: 250_000
updater: {horizon: 128, batch_size: 256, epochs: 4, lr: 1e-3, entropy: 0.01}
reward: {name: [env, rnd], rnd: {first_visits: true}}
evaluator: {episodes: 100}
