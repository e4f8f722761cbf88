"""Runner's built-in parts. They load as anyone's plugin does, and each is imported only when it is selected."""

import runner

PARTS = {
    "agent": {
        "stochastic": "algorithms.agents.stochastic:Stochastic",
        "horde": "horde.agent:Horde",
        "action_values": "algorithms.agents.action_values:ActionValues",
        "deterministic": "algorithms.agents.bounded:Deterministic",
        "squashed": "algorithms.agents.bounded:Squashed",
        "random": "algorithms.agents.random:Random",
    },
    "coach": {
        "curriculum": "curriculum.coach:Curriculum",
        "self_play": "self_play.coach:SelfPlay",
    },
    "exploration": {
        "own": "algorithms.explorations.own:Own",
        "epsilon_greedy": "algorithms.explorations.choices:EpsilonGreedy",
        "softmax": "algorithms.explorations.choices:Softmax",
        "gaussian": "algorithms.explorations.noise:Gaussian",
        "ornstein_uhlenbeck": "algorithms.explorations.noise:OrnsteinUhlenbeck",
    },
    "updater": {
        "bc": "imitation.bc:BC",
        "dqn": "algorithms.dqn:DQN",
        "ddpg": "algorithms.ddpg:DDPG",
        "td3": "algorithms.td3:TD3",
        "sac": "algorithms.sac:SAC",
        "ppo": "algorithms.ppo:PPO",
        "a2c": "algorithms.a2c:A2C",
        "trpo": "algorithms.trpo:TRPO",
        "horde": "horde.updater:Horde",
        "reinforce": "algorithms.reinforce:Reinforce",
    },
    "trainer": {
        "offline": "imitation.offline:Offline",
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
        "auto": "networks.fields:Auto",
        "identity": "networks.vectors:Identity",
        "mlp": "networks.vectors:Perceptron",
        "conv": "networks.fields:Conv",
        "nature": "networks.fields:Nature",
        "combined": "networks.fields:Combined",
        "lstm": "networks.memory:LSTM",
        "conv_lstm": "networks.memory:ConvLSTM",
    },
    "evaluator": {
        "episodes": "evaluators.episodes:Episodes",
        "versus": "self_play.versus:Versus",
        "predictions": "horde.evaluator:Predictions",
    },
    "aux": {
        "horde": "horde.auxiliary:Horde",
        "pixel_control": "unreal.tasks:PixelControl",
        "reward_prediction": "unreal.tasks:RewardPrediction",
        "value_replay": "unreal.tasks:ValueReplay",
    },
    "cumulant": {
        "reward": "horde.cumulants:Reward",
        "constant": "horde.cumulants:Constant",
        "feature": "horde.cumulants:Feature",
        "info": "horde.cumulants:Info",
        "pixel_change": "horde.cumulants:PixelChange",
        "prediction_error": "horde.cumulants:PredictionError",
    },
    "continuation": {
        "constant": "horde.continuations:Constant",
        "until_feature": "horde.continuations:UntilFeature",
        "until_info": "horde.continuations:UntilInfo",
    },
    "policy": {
        "behaviour": "horde.policies:Behaviour",
        "fixed": "horde.policies:Fixed",
        "gaussian": "horde.policies:Gaussian",
        "greedy": "horde.policies:Greedy",
    },
    "reward": {
        "curiosity": "curiosity.rewards:Curiosity",
        "rnd": "curiosity.rewards:RND",
        "env": "algorithms.env_reward:EnvReward",
        "gail": "imitation.gail:GAIL",
        "trex": "imitation.trex:TRex",
    },
    "launcher": {
        "local": "launchers.local:LocalLauncher",
        "ray": "integrations.ray.launcher:RayLauncher",
        "slurm": "integrations.slurm.launcher:SlurmLauncher",
    },
    "callback": {
        "checkpoint": "callbacks.checkpoint:Checkpoint",
        "export": "integrations.onnx.callback:Export",
        "mlflow": "integrations.mlflow.callback:MLflow",
        "progress": "callbacks.progress:Progress",
    },
}


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    for kind, parts in PARTS.items():
        for name, target in parts.items():
            registry.add(kind, name, f"{__name__}.{target}")
