"""Horde (Sutton et al. 2011): many general value functions, called demons, learned from one stream of steps."""
