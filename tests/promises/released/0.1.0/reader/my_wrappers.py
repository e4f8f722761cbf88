import gymnasium as gym

def Shaped(env, weight):
    return gym.wrappers.TransformReward(env, lambda reward: reward * weight)
