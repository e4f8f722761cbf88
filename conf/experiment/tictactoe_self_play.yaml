# Tic-tac-toe by self-play, scored against a random player as first and as second player.
env: {name: tictactoe, copies: 32}
agent: {name: ppo, hidden: [128, 128], activation: relu}
updater: {horizon: 32, batch_size: 256, epochs: 4, lr: "linear:2e-3:0", entropy: 0.1}
steps: 100_000
coach:
  name: [self_play]
  self_play: {window: 20, latest: 0.3, save_every: 8000, swap_every: 1000, change_team_every: 1000}
evaluator: {name: versus, opponent: random, episodes: 1000, copies: 50}
