steps: 5000
log_every: 100
agent: {hidden: [64, 64]}
updater: {name: iql, gamma: 0.98, lr: 1e-3}
