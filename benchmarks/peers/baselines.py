"""Trains Stable-Baselines3 or SBX on a resolved Runner config, and prints what it did as JSON.

This runs in the peers' own environment: python baselines.py sb3|sbx CONFIG_AS_JSON
"""

import importlib
import json
import math
import sys
import time
from typing import Any

import torch
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack
from thin_vec_env import ThinVecEnv

NAMES = {"crossq": "CrossQ"}


def rate(value: float | str) -> Any:
    """The peers' schedules take the share of the budget that is left."""
    if not isinstance(value, str):
        return value
    start, end = map(float, value.split(":")[1:])
    return lambda left: end + (start - end) * max(left, 0)


def make_env(config: dict[str, Any], copies: int, seed: int) -> Any:
    if config["env"]["name"] == "vector":
        return ThinVecEnv(config["env"]["id"], copies, seed, config["env"]["kwargs"])
    if config["env"]["name"] != "atari":
        return make_vec_env(config["env"]["id"], copies, seed)
    importlib.import_module("ale_py")
    return VecFrameStack(make_atari_env(config["env"]["id"], copies, seed), config["env"]["frame_stack"])


def arguments_for(config: dict[str, Any]) -> dict[str, Any]:
    name, updater, hidden = config["updater"]["name"], config["updater"], config["agent"]["hidden"]
    same = {"gamma", "batch_size", "gae_lambda", "buffer_size", "gradient_steps", "tau", "policy_delay"}
    renamed = {"horizon": "n_steps", "warmup": "learning_starts", "update_every": "train_freq", "lr": "learning_rate"}
    renamed |= {
        "ppo": {"epochs": "n_epochs", "clip": "clip_range", "entropy": "ent_coef", "value_weight": "vf_coef"},
        "a2c": {"entropy": "ent_coef", "value_weight": "vf_coef"},
        "trpo": {"epochs": "n_critic_updates", "cg_steps": "cg_max_steps", "max_kl": "target_kl"},
        "tqc": {"drop": "top_quantiles_to_drop_per_net"},
        "dqn": {"target_every": "target_update_interval"},
    }.get(name, {})
    arguments = {renamed.get(key, key): rate(it) for key, it in updater.items() if key in same or key in renamed}
    if "train_freq" in arguments:
        # SB3 counts the steps of one copy.
        arguments["train_freq"] //= config["env"]["copies"]
    if name == "dqn":
        _, _, final, share = config["exploration"]["epsilon"].split(":")
        arguments |= {"exploration_final_eps": float(final), "exploration_fraction": float(share)}
    if name == "crossq":
        del arguments["tau"]
        hidden = {"pi": hidden, "qf": updater["critic_hidden"]}
    critics = {"n_critics": updater["critic_count"], "n_quantiles": updater["quantiles"]} if name == "tqc" else {}
    return arguments | {"policy_kwargs": {"net_arch": hidden, **critics}}


def gradient_steps(library: str, model: Any) -> int:
    """Read from the optimiser that trains the critic."""
    policy = model.policy
    if library == "sbx":
        return int(
            next(getattr(policy, it) for it in ("qf_state", "qf1_state", "vf_state") if hasattr(policy, it)).step
        )
    optimiser = policy.critic.optimizer if hasattr(policy, "critic") else policy.optimizer
    return int(max(state["step"] for state in optimiser.state.values()))


def main(library: str, config: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    name, seed = config["updater"]["name"], config["seed"]
    package = "sbx" if library == "sbx" else "sb3_contrib" if name in ("trpo", "tqc", "crossq") else "stable_baselines3"
    model = getattr(importlib.import_module(package), NAMES.get(name, name.upper()))(
        "CnnPolicy" if config["env"]["name"] == "atari" else "MlpPolicy",
        make_env(config, config["env"]["copies"], seed),
        seed=seed,
        device=config["device"],
        **arguments_for(config),
    )
    start = time.perf_counter()
    model.learn(config["steps"])
    updates = gradient_steps(library, model)
    seconds = time.perf_counter() - start
    episodes = config["evaluator"]["episodes"]
    mean, _ = evaluate_policy(model, make_env(config, episodes, seed + 1000), episodes, warn=False)
    trained = [it for returns in model.get_env().env_method("get_episode_rewards") for it in returns]
    work = {"seconds": seconds, "steps": model.num_timesteps, "gradient_steps": updates}
    print(json.dumps(work | {"return": mean, "in_training": sum(trained) / len(trained) if trained else math.nan}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
