# sweep.yaml
agent: ppo,a2c,dqn
seed: range(5)
hydra:
  sweeper:
    params:
      env.kwargs.sutton_barto_reward: true,false
