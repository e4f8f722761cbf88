name: minigrid
id: MiniGrid-LavaGapS5-v0
