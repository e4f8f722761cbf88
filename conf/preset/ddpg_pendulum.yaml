steps: 20_000
agent: {hidden: [64, 64]}
updater: {name: ddpg, gamma: 0.98, warmup: 2000}
