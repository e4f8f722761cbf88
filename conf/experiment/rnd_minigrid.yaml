# PPO with RND, on a task whose goal lies behind lava.
agent: ppo
env: {name: minigrid, id: MiniGrid-DistShift2-v0}
steps: 100_000
updater: {horizon: 128, batch_size: 256, epochs: 4, lr: 1e-3, entropy: 0.01}
reward: {name: [env, rnd], rnd: {weight: 0.3}}
# Trained on, a solved policy can be lured away again by places that RND has forgotten.
stop_at_return: 0.9
# The task and the greedy policy are both deterministic.
evaluator: {every: 2048, episodes: 1}
