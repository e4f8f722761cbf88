name: mujoco
id: Hopper-v5
