"""Prints the seconds that a workload's batched simulator takes alone, on random actions: simulator_time.py CONFIG"""

import json
import runpy
import sys
import time
from typing import Any

import gymnasium as gym
import torch


def main(config: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    name, copies, kwargs = (config["env"][it] for it in ("id", "copies", "kwargs"))
    file, _, cls = name.rpartition(":")
    env = runpy.run_path(file)[cls](copies, **kwargs) if file else gym.make_vec(name, copies, "vector_entry_point")
    observation, _ = env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(config["steps"] // copies)]
    if isinstance(observation, torch.Tensor):
        actions = [torch.as_tensor(it, device=observation.device) for it in actions]
    start = time.perf_counter()
    for action in actions:
        observation = env.step(action)[0]
    # A GPU has finished only once a result is read.
    observation.sum().item()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
