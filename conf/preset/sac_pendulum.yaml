steps: 20_000
agent: {hidden: [64, 64]}
updater: {name: sac, lr: 1e-3}
