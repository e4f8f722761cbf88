size = session.get_inputs()[-1].shape[1]
memory = np.zeros((1, size), np.float32)  # again at each reset
action, memory = session.run(None, {"observation": observation[None], "memory": memory})
