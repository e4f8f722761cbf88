steps: 5000
agent: {hidden: [64, 64]}
updater: {name: droq, lr: 1e-3, batch_size: 128}
