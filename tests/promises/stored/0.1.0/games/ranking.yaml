# One rank a line, best first. Games on one line are tied, and games left out are not used.
format: 1
ranks:
  - [1]  # 19 steps, return 19, by random
  - [2]  # 18 steps, return 18, by random
  - [0]  # 14 steps, return 14, by random
