steps: 5000
agent: {hidden: [64, 64]}
updater: {name: droq, lr: linear:3e-3:0, batch_size: 128, gradient_steps: 5}
