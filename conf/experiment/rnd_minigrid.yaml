# PPO with RND, in a maze of six rooms that pays only at the far end of the last.
agent: ppo
env: {name: minigrid, id: MiniGrid-MultiRoom-N6-v0, layout: 0, copies: 16, kwargs: {maxRoomSize: 5, agent_view_size: 5}}
steps: 60_000
updater: {horizon: 32, batch_size: 128, epochs: 4, lr: 1e-3, entropy: 0.01}
reward: [env, rnd]
evaluator: {episodes: 50, explore: true}
