name: minigrid
id: MiniGrid-MemoryS7-v0
