"""Runner's built-in parts. They load as anyone's plugin does, and each is imported only when it is selected."""

import runner

PARTS = {
    "agent": {
        "stochastic": "agents.stochastic:Stochastic",
        "action_values": "agents.action_values:ActionValues",
        "deterministic": "agents.bounded:Deterministic",
        "squashed": "agents.bounded:Squashed",
    },
    "exploration": {
        "own": "explorations.own:Own",
        "epsilon_greedy": "explorations.choices:EpsilonGreedy",
        "softmax": "explorations.choices:Softmax",
        "gaussian": "explorations.noise:Gaussian",
        "ornstein_uhlenbeck": "explorations.noise:OrnsteinUhlenbeck",
    },
    "updater": {
        "dqn": "updaters.dqn:DQN",
        "ddpg": "updaters.ddpg:DDPG",
        "td3": "updaters.td3:TD3",
        "sac": "updaters.sac:SAC",
        "ppo": "updaters.ppo:PPO",
    },
    "trainer": {
        "steps": "trainers.steps:StepsTrainer",
    },
    "env": {
        "gym": "envs.gym:GymEnv",
    },
    "encoder": {
        "auto": "encoders.vectors:Identity",
        "identity": "encoders.vectors:Identity",
    },
    "evaluator": {
        "episodes": "evaluators.episodes:Episodes",
    },
    "reward": {
        "env": "rewards.env:EnvReward",
    },
    "callback": {
        "checkpoint": "callbacks.checkpoint:Checkpoint",
        "mlflow": "callbacks.mlflow:MLflow",
        "progress": "callbacks.progress:Progress",
    },
}


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    for kind, parts in PARTS.items():
        for name, target in parts.items():
            registry.add(kind, name, f"{__name__}.{target}")
