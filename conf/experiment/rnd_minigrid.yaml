# PPO with RND, in one fixed maze that pays only at its far end.
agent: ppo
env: {name: minigrid, id: MiniGrid-SimpleCrossingS11N5-v0, layout: 0, copies: 16, kwargs: {max_steps: 60}}
steps: 90_000
# At a constant rate, a policy that has solved the maze can lose it again.
updater: {horizon: 32, batch_size: 128, epochs: 4, lr: "cosine:1e-3:0", gamma: 0.95, entropy: 0.01}
reward: {name: [env, rnd], rnd: {weight: 0.3, batch_size: 64}}
evaluator: {episodes: 50, explore: true}
