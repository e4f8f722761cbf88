"""Trains Rejax's PPO on a resolved Runner config, with gymnax's env, and prints what it did as JSON.

This runs in Rejax's own environment: python rejax_ppo.py CONFIG_AS_JSON

Its PPO is not quite SB3's. It clips the value loss and each entry of the gradient, takes a time limit for an end, and
has no schedule for `clip`, which keeps its first value.
"""

import json
import math
import sys
import time
from typing import Any

import jax
import optax
import rejax
from rejax.evaluate import evaluate


def ends(value: float | str) -> list[float]:
    """Of a linear schedule."""
    return [float(it) for it in value.split(":")[1:]] if isinstance(value, str) else [value, value]


def make(config: dict[str, Any]) -> Any:
    updater, agent, copies = config["updater"], config["agent"], config["env"]["copies"]
    rollout = copies * updater["horizon"]
    minibatches = rollout // updater["batch_size"]
    gradient_steps = math.ceil(config["steps"] / rollout) * updater["epochs"] * minibatches
    algorithm = rejax.PPO.create(
        env=config["env"]["id"],
        agent_kwargs={"activation": agent["activation"], "hidden_layer_sizes": agent["hidden"]},
        total_timesteps=config["steps"],
        eval_freq=config["steps"],
        skip_initial_evaluation=True,
        num_envs=copies,
        num_steps=updater["horizon"],
        num_minibatches=minibatches,
        num_epochs=updater["epochs"],
        learning_rate=optax.linear_schedule(*ends(updater["lr"]), gradient_steps),
        clip_eps=ends(updater["clip"])[0],
        ent_coef=updater["entropy"],
        vf_coef=updater["value_weight"],
        **{key: updater[key] for key in ("gamma", "gae_lambda", "max_grad_norm")},
    )
    return algorithm.replace(eval_callback=lambda *_: ())


def score(algorithm: Any, weights: Any, episodes: int, seed: int) -> float:
    def greedy(observation: Any, key: Any) -> Any:
        return algorithm.actor.apply(weights, observation[None], method="_action_dist").mode()[0]

    _, returns = evaluate(greedy, jax.random.PRNGKey(seed), algorithm.env, algorithm.env_params, episodes)
    return float(returns.mean())


def main(config: dict[str, Any]) -> None:
    algorithm, key = make(config), jax.random.PRNGKey(config["seed"])
    start = time.perf_counter()
    train = jax.jit(lambda key: algorithm.train(key)[0]).lower(key).compile()
    compiled = time.perf_counter()
    state = jax.block_until_ready(train(key))
    end = time.perf_counter()
    result = {"seconds": end - start, "compiling": compiled - start, "in_training": math.nan}
    result |= {"steps": int(state.global_step), "gradient_steps": int(state.critic_ts.step)}
    result["return"] = score(algorithm, state.actor_ts.params, config["evaluator"]["episodes"], config["seed"] + 1000)
    print(json.dumps(result))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
