# Five states in a row, with an exit at each end.
name: gym
id: runner_plugins.envs.walk:Walk
