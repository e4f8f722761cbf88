name: minigrid
id: MiniGrid-DoorKey-5x5-v0
