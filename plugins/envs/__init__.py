"""Envs: adapters for families of tasks."""

import runner


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("env", "gym", f"{__name__}.gym:GymEnv")
    registry.add("env", "pettingzoo", f"{__name__}.pettingzoo:PettingZooEnv")
    registry.add("env", "minigrid", f"{__name__}.minigrid:MiniGrid")
    registry.add("env", "box2d", f"{__name__}.physics:Box2D")
    registry.add("env", "mujoco", f"{__name__}.physics:MuJoCo")
    registry.add("env", "atari", f"{__name__}.atari:Atari")
    registry.add("env", "escape", f"{__name__}.escape:Escape", yields=True)
    registry.add("env", "vector", f"{__name__}.batched:Vector")
    registry.add("env", "envpool", f"{__name__}.batched:EnvPool")
    registry.add("env", "dm_control", f"{__name__}.dm_control:DmControl", yields=True)
    registry.add("env", "deepmind_lab", f"{__name__}.deepmind_lab:DeepMindLab", yields=True)
    registry.add("env", "vizdoom", f"{__name__}.vizdoom:ViZDoom", yields=True)
