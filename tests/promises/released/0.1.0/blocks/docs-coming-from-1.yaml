env: tictactoe
agent: {name: ppo, hidden: [128, 128]}
updater: {lr: "linear:3e-4:0", batch_size: 256, epochs: 3, entropy: 0.005}
coach:
  name: [self_play]
  self_play: {window: 10, latest: 0.5, save_every: 20_000}
steps: 500_000
