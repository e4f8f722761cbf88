name: box2d
id: BipedalWalker-v3
