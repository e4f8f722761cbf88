"""`runner check`: an examination for anyone's algorithm or env."""
