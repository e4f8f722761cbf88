name: mujoco
id: Ant-v5
