steps: 5000
agent: {hidden: [64, 64]}
updater: {name: crossq, critic_hidden: [64, 64], lr: linear:3e-3:0}
