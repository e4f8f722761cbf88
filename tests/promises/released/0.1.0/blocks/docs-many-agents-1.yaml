env: {name: pettingzoo, id: simple_tag_v4}
agent: ppo
updater: {gamma: 0.95}
steps: 200_000
behaviours:
  agent:
    agent: dqn
    updater: {lr: 1e-3}
    steps: 50_000
