name: gym
id: MountainCarContinuous-v0
