name: mujoco
id: InvertedPendulum-v5
