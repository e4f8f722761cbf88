# CartPole that shows only the position and the angle, so that it takes memory.
name: gym
id: CartPole-v1
wrappers: [{name: "runner_plugins.envs.hidden:Hide", indices: [1, 3]}]
