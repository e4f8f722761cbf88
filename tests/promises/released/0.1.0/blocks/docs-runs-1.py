import gymnasium as gym
import runner

policy = runner.load_policy("RUN/policy.safetensors")
env = gym.make("CartPole-v1")
observation, info = env.reset()
policy.reset()  # clears memory and stacked frames
action = policy.act(observation)  # one raw observation in, one valid action out; deterministic
