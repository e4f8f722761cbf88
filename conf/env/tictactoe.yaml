name: pettingzoo
id: classic/tictactoe_v3
