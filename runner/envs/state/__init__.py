"""The state of an env that outlives an episode: found in its objects, carried in checkpoints, and checked."""
