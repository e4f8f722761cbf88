name: minigrid
id: MiniGrid-Empty-5x5-v0
