# PPO with UNREAL's three tasks. Each draws only a few rows, so at full weight their noise drowns the policy's gradient.
agent: ppo
env: vizdoom
aux:
  name: [pixel_control, reward_prediction, value_replay]
  reward_prediction: {weight: 0.1}
  value_replay: {weight: 0.1}
