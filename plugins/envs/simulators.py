"""What decides a task besides its settings and the user's files: its simulator, and what its id is registered as."""

import sys
from collections.abc import Sequence

import gymnasium as gym

#: By how an entry point begins, the modules that simulate or preprocess it.
_BEHIND = {
    "gymnasium.envs.box2d": ("Box2D",),
    "gymnasium.envs.mujoco": ("mujoco",),
    "ale_py": ("ale_py",),
    "minigrid": ("minigrid",),
}
#: The user's env may reach these without importing them, as through `gymnasium.make`.
_COMMON = ("Box2D", "mujoco", "ale_py", "minigrid", "pybullet", "pymunk", "dm_control", "vizdoom", "envpool")


def gym_task(env_id: str, users_own: bool) -> Sequence[object]:
    """For `depends_on`. What registers the id has been imported."""
    found: list[object] = ["gymnasium", *(it for it in _COMMON if users_own and it in sys.modules)]
    spec = gym.registry.get(env_id.rpartition(":")[2])
    # Runner's own entry points move with its files, and are the same task.
    if spec is not None and not str(spec.entry_point).startswith("runner_plugins."):
        found += [it for start, modules in _BEHIND.items() if str(spec.entry_point).startswith(start) for it in modules]
        wrappers = tuple((it.entry_point, it.kwargs) for it in spec.additional_wrappers)
        found.append((spec.entry_point, spec.vector_entry_point, spec.kwargs, spec.max_episode_steps, wrappers))
    return found
