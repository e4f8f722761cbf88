"""Runner's built-in parts. They load as anyone's plugin does, and each is imported only when it is selected."""

import runner

PARTS = {
    "agent": {
        "stochastic": "agents.stochastic:Stochastic",
    },
    "updater": {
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
        "progress": "callbacks.progress:Progress",
    },
}


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    for kind, parts in PARTS.items():
        for name, target in parts.items():
            registry.add(kind, name, f"{__name__}.{target}")
