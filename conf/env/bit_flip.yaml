# Flip 15 bits until they match a goal.
name: gym
id: runner_plugins.envs.bit_flip:BitFlip
