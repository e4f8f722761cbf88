model = PPO("MlpPolicy", make_vec_env("CartPole-v1", n_envs=4), n_steps=128, ent_coef=0.01, seed=1)
model.learn(100_000)
