"""Runner's built-in parts. They load as anyone's plugin does, and each is imported only when it is selected."""

import runner

PARTS = {
    "agent": {
        "stochastic": "agents.stochastic:Stochastic",
        "horde": "agents.horde:Horde",
        "action_values": "agents.action_values:ActionValues",
        "deterministic": "agents.bounded:Deterministic",
        "squashed": "agents.bounded:Squashed",
        "random": "agents.random:Random",
    },
    "coach": {
        "curriculum": "coaches.curriculum:Curriculum",
        "self_play": "coaches.self_play:SelfPlay",
    },
    "exploration": {
        "own": "explorations.own:Own",
        "epsilon_greedy": "explorations.choices:EpsilonGreedy",
        "softmax": "explorations.choices:Softmax",
        "gaussian": "explorations.noise:Gaussian",
        "ornstein_uhlenbeck": "explorations.noise:OrnsteinUhlenbeck",
    },
    "updater": {
        "bc": "updaters.bc:BC",
        "dqn": "updaters.dqn:DQN",
        "ddpg": "updaters.ddpg:DDPG",
        "td3": "updaters.td3:TD3",
        "sac": "updaters.sac:SAC",
        "ppo": "updaters.ppo:PPO",
        "a2c": "updaters.a2c:A2C",
        "trpo": "updaters.trpo:TRPO",
        "horde": "updaters.horde:Horde",
        "reinforce": "updaters.reinforce:Reinforce",
    },
    "trainer": {
        "offline": "trainers.offline:Offline",
        "steps": "trainers.steps:StepsTrainer",
        "episodes": "trainers.episodes:EpisodesTrainer",
        "pool": "trainers.pool:PoolTrainer",
        "threaded": "trainers.threaded:ThreadedTrainer",
    },
    "env": {
        "gym": "envs.gym:GymEnv",
        "pettingzoo": "envs.pettingzoo:PettingZooEnv",
        "minigrid": "envs.minigrid:MiniGrid",
        "box2d": "envs.physics:Box2D",
        "mujoco": "envs.physics:MuJoCo",
        "atari": "envs.atari:Atari",
        "vector": "envs.batched:Vector",
        "envpool": "envs.batched:EnvPool",
    },
    "encoder": {
        "auto": "encoders.fields:Auto",
        "identity": "encoders.vectors:Identity",
        "mlp": "encoders.vectors:Perceptron",
        "conv": "encoders.fields:Conv",
        "nature": "encoders.fields:Nature",
        "combined": "encoders.fields:Combined",
        "lstm": "encoders.memory:LSTM",
        "conv_lstm": "encoders.memory:ConvLSTM",
    },
    "evaluator": {
        "episodes": "evaluators.episodes:Episodes",
        "versus": "evaluators.versus:Versus",
        "predictions": "evaluators.predictions:Predictions",
    },
    "aux": {
        "horde": "auxiliaries.horde:Horde",
        "pixel_control": "auxiliaries.unreal:PixelControl",
        "reward_prediction": "auxiliaries.unreal:RewardPrediction",
        "value_replay": "auxiliaries.unreal:ValueReplay",
    },
    "cumulant": {
        "reward": "demons.cumulants:Reward",
        "constant": "demons.cumulants:Constant",
        "feature": "demons.cumulants:Feature",
        "info": "demons.cumulants:Info",
        "pixel_change": "demons.cumulants:PixelChange",
        "prediction_error": "demons.cumulants:PredictionError",
    },
    "continuation": {
        "constant": "demons.continuations:Constant",
        "until_feature": "demons.continuations:UntilFeature",
        "until_info": "demons.continuations:UntilInfo",
    },
    "policy": {
        "behaviour": "demons.policies:Behaviour",
        "fixed": "demons.policies:Fixed",
        "gaussian": "demons.policies:Gaussian",
        "greedy": "demons.policies:Greedy",
    },
    "reward": {
        "curiosity": "rewards.novelty:Curiosity",
        "rnd": "rewards.novelty:RND",
        "env": "rewards.env:EnvReward",
        "gail": "rewards.gail:GAIL",
        "trex": "rewards.trex:TRex",
    },
    "launcher": {
        "local": "launchers.local:LocalLauncher",
        "ray": "ray.launcher:RayLauncher",
        "slurm": "launchers.slurm:SlurmLauncher",
    },
    "callback": {
        "checkpoint": "callbacks.checkpoint:Checkpoint",
        "export": "callbacks.export:Export",
        "mlflow": "callbacks.mlflow:MLflow",
        "progress": "callbacks.progress:Progress",
    },
}


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    for kind, parts in PARTS.items():
        for name, target in parts.items():
            registry.add(kind, name, f"{__name__}.{target}")
