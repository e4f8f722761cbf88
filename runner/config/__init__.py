"""From a command line to a typed, checked config. The only layer that sees Hydra."""
