import gymnasium as gym

def MyVectorEnv(num_envs):
    return gym.make_vec("CartPole-v1", num_envs)
