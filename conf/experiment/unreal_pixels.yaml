# UNREAL on a small room, seen as 15×15 pixels from a random start.
agent: unreal
env:
  name: minigrid
  id: MiniGrid-Empty-Random-5x5-v0
  kwargs: {agent_view_size: 5}
  pixels: true
  tile_size: 3
steps: 40_000
updater: {gamma: 0.95, lr: "linear:9e-4:0"}
aux: {pixel_control: {cell: 3}}
evaluator: {episodes: 100}
