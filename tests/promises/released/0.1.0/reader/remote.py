import gymnasium as gym

def Remote(token):
    return gym.make("CartPole-v1")
