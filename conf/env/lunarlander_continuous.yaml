name: box2d
id: LunarLanderContinuous-v3
