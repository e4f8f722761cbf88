import gymnasium as gym, numpy as np, onnxruntime

session = onnxruntime.InferenceSession("policy.onnx")
env = gym.make("CartPole-v1")
observation, info = env.reset()
(actions,) = session.run(["action"], {"observation": np.array([observation], np.float32)})
env.step(actions[0])
