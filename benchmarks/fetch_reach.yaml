# The Zoo's settings for TQC with hindsight replay. It needs: pip install gymnasium-robotics==1.4.2 mujoco==3.3.7
preset: none
steps: 20_000
env: {name: gym, id: "gymnasium_robotics:FetchReach-v4"}
agent: {name: tqc, hidden: [64, 64], normalise: true}
updater: {gamma: 0.95, lr: 1e-3, warmup: 1000, critic_count: 1}
replay: her
