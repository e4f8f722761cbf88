# For a log that is mostly random play, whose actions are little worth copying.
steps: 3000
log_every: 100
agent: {hidden: [64, 64]}
updater: {name: td3bc, gamma: 0.98, lr: 1e-3, tau: 0.02, alpha: 100}
