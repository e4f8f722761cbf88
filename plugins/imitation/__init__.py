"""Learning from demonstrations: cloning, GAIL and T-REX."""
