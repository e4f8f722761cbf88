ranks:
  - 4         # the best
  - [0, 2]    # a tie
  - 1         # game 3 is unranked, and is not used
