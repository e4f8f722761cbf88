# One behaviour learns with PPO. The other joins in the second lesson, and learns with DQN.
env: opposites
agent: ppo
behaviours:
  contrarian:
    agent: {name: dqn, hidden: [8], activation: tanh}
    updater: {warmup: 8, update_every: 8, batch_size: 4}
    steps: 128
coach:
  name: [curriculum]
  curriculum:
    lessons:
      - {name: alone, parameters: {contrarians: 0}, until_progress: 0.1, min_episodes: 2}
      - {name: together, parameters: {contrarians: {integers: [1, 2]}}}
