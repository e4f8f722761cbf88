steps: 20_000
agent: {hidden: [64, 64]}
updater: {name: tqc, lr: 1e-3}
