# Flip 15 bits until they match a goal.
name: gym
id: runner/BitFlip-v0
