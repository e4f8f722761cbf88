# Two behaviours that are paid for opposite actions. One learns with PPO; the other joins halfway, and learns with DQN.
env: {name: opposites, copies: 4}
agent: ppo
updater: {horizon: 32, gamma: 0.5}
steps: 10_000
behaviours:
  contrarian:
    agent: {name: dqn, hidden: [32]}
    updater: {warmup: 200, update_every: 8}
    steps: 5000
coach:
  name: [curriculum]
  curriculum:
    lessons:
      - {name: alone, parameters: {contrarians: 0}, until_progress: 0.5}
      - {name: together, parameters: {contrarians: 2}}
evaluator: {episodes: 100}
