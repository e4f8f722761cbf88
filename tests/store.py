"""Add this version's folder to tests/promises/stored: two runs stopped half way, a policy, and ranked games.

`expected.json` beside them says what this version reads from them, and what an unbroken run comes to.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import gymnasium as gym
import minari
import numpy as np

import runner
from runner.cli import run_command
from runner.storage.provenance import provenance

STORED = Path(__file__).parent / "promises/stored"

_SMALL = "preset=none callbacks=[] callbacks.checkpoint.keep=0 agent.hidden=[8] evaluator.episodes=2 device=cpu"
#: Between them: a normaliser, a reward's scale, optimisers, replay, a target network and episodes under way.
_RUNS = {
    "ppo": "agent=ppo env=cartpole steps=256 env.copies=2 updater.horizon=32 updater.epochs=2 updater.lr=linear:0.01:0",
    "dqn": "agent=dqn env=cartpole steps=128 updater.warmup=16 updater.batch_size=8 updater.target_every=16",
}
_POLICY = "agent=sac env=pendulum steps=64 updater.warmup=16 updater.batch_size=8 agent.normalise=true"


def main():
    folder = (STORED / version("rl-runner")).absolute()
    if folder.exists():
        sys.exit(f"{folder} exists. Later versions are tested against it, so it is never made again.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        expected = {"runs": {name: _run(name, words.split()) for name, words in _RUNS.items()}}
        shutil.copy(_train(*_POLICY.split(), "run_dir=sac").policy_file, "policy.safetensors")
        expected |= {"policy": _actions("policy.safetensors", "Pendulum-v1"), "games": _games()}
        Path("expected.json").write_text(json.dumps(expected) + "\n")
        shutil.copytree(".", folder, ignore=shutil.ignore_patterns("sac", "whole", ".*", "best.*"))


def _train(*words):
    """Nothing of this machine is stored: its name and its folders are replaced as the run records them."""

    def anonymous(*arguments):
        found = provenance(*arguments)
        return found | {
            "working_dir": "/nowhere",
            "git": None,
            "hardware": found["hardware"] | {"host": "host", "system": "Linux"},
        }

    with mock.patch("runner.training.journal.provenance", anonymous):
        return runner.train(*_SMALL.split(), *words)


def _run(name, words):
    whole = _train(*words, f"run_dir=whole/{name}").record
    half = _train(*words, f"run_dir={name}", f"stop_after={whole['steps'] // 2}")
    return {
        "words": [*_SMALL.split(), *words],
        "stopped": {
            key: half.record[key] for key in ("steps", "episodes", "updates", "gradient_steps", "weights_sha256")
        },
        "finished": {key: whole[key] for key in ("steps", "updates", "gradient_steps")},
        "curve": half.curve(),
        **_actions(name, "CartPole-v1"),
    }


def _actions(source, env_id):
    policy, space = runner.load_policy(source), gym.make(env_id).observation_space
    observations = np.random.default_rng(0).normal(size=(16, *space.shape)).round(2).astype(np.float32)
    return {
        "observations": observations.tolist(),
        "actions": [np.asarray(policy.act(it)).tolist() for it in observations],
    }


def _games():
    assert run_command(["record", "env=cartpole", "demos=games", "episodes=3", "by=random"]) == 0
    assert run_command(["rank", "games", "--by", "return"]) == 0
    games = minari.MinariDataset(os.path.abspath("games/data"))
    return [{"actions": it.actions.tolist(), "last": it.observations[-1].tolist()} for it in games]


if __name__ == "__main__":
    main()
