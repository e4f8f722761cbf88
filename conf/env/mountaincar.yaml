name: gym
id: MountainCar-v0
