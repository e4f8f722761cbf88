name: pettingzoo
id: classic/connect_four_v3
