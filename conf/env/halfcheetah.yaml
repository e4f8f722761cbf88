name: mujoco
id: HalfCheetah-v5
