name: minigrid
id: MiniGrid-KeyCorridorS3R1-v0
