"""The configs that ship with Runner: pairings, tasks, presets and experiments."""
