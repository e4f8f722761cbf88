name: gym
id: Pendulum-v1
