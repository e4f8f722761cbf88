# PPO on MountainCar, rewarded for the energy that the car gains.
reward: [env, shaping]
potential: {name: energy, scale: 100}
steps: 60_000
