# PPO with UNREAL's three tasks. Each draws only a few rows, so two of them are given a small weight.
agent: ppo
env: vizdoom
aux:
  name: [pixel_control, reward_prediction, value_replay]
  reward_prediction: {weight: 0.1}
  value_replay: {weight: 0.1}
