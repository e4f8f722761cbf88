name: minigrid
id: MiniGrid-FourRooms-v0
