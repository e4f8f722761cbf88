name: mujoco
id: Humanoid-v5
