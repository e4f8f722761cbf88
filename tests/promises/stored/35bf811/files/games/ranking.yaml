# One rank a line, best first. Games on one line are tied, and games left out are not used.
format: 1
ranks:
  - [1]  # 2 steps, return 1.468, by random
  - [0]  # 11 steps, return 0.145, by random
  - [4]  # 11 steps, return -0.8397, by random
  - [2]  # 11 steps, return -1.037, by random
  - [3]  # 11 steps, return -6.639, by random
