name: pettingzoo
id: mpe/simple_spread_v4
