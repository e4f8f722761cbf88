name: box2d
id: LunarLander-v3
