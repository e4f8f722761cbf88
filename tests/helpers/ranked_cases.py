"""A script for torchrun. It trains each case unbroken and in pieces, and the first rank writes down how that went."""

import json
import os
import sys
from pathlib import Path

import ranked
from support import fingerprint, train, write
from toy_games import game

import runner

ROLLOUTS = "steps=400 env.copies=4 updater.horizon=16"
PPO = f"agent=ppo {ROLLOUTS} updater.epochs=2 updater.batch_size=24"
REPLAY = "steps=160 env.copies=2 updater.warmup=40 updater.batch_size=8 updater.update_every=8"
PENDULUM = "env=pendulum env.max_episode_steps=10"
GAME = "agent=ppo steps=400 env.copies=2 updater.horizon=16 updater.epochs=1 updater.batch_size=16"
LESSONS = "[{until_return:1,min_episodes:4,parameters:{length:0.5}},{parameters:{length:0.6}}]"
CASES = {
    "ppo-limits": f"{PPO} updater.target_kl=1e-4 updater.desired_kl=1e-3 updater.lr=0.01 agent.normalise=true",
    "ppo-lstm": f"{PPO} encoder=lstm encoder.size=4 updater.sequence=4 env=vector env.id=CartPole-v1",
    "ppo-batch-norm": f"{PPO} encoder={ranked.__file__}:Normed",
    "ppo-plateau": f"{PPO} updater.optimiser=torch.optim.AdamW updater.scheduler.patience=0 "
    "updater.scheduler=torch.optim.lr_scheduler.ReduceLROnPlateau",
    "ppo-novelty": f"{PPO} env=vector env.id=CartPole-v1 reward=[env,rnd,curiosity] reward.rnd.batch_size=31",
    "ppo-curriculum": f"{PPO} coach=[curriculum] coach.curriculum.lessons={LESSONS}",
    "ppo-gail": f"{PPO} env=vector env.id=CartPole-v1 reward=[gail] reward.gail.demos=games reward.gail.every=31",
    "a2c-horde": f"agent=a2c {ROLLOUTS} aux=[horde]",
    "trpo": f"agent=trpo {ROLLOUTS} updater.epochs=1",
    "reinforce": f"agent=reinforce {ROLLOUTS}",
    "own-rule": f"agent=ppo steps=600 env.copies=4 plugins=[{ranked.__file__}] updater=byepisodes",
    "dqn-episodes": f"agent=dqn {REPLAY} updater.update_every=1episodes updater.target_every=20 replay=prioritised",
    "dqn-vector": f"agent=dqn {REPLAY} updater.update_every=2 env=vector env.id=CartPole-v1",
    "sac": f"agent=sac {PENDULUM} {REPLAY} agent.normalise=true agent.hidden=[128,128]",
    "td3-batch-norm": f"agent=td3 {PENDULUM} {REPLAY} encoder={ranked.__file__}:Normed",
    "crossq": f"agent=crossq {PENDULUM} {REPLAY} updater.critic_hidden=[8]",
    "poca": f"agent=poca {ROLLOUTS} updater.epochs=1 {' '.join(game('Crowd'))} steps=200",
    "self-play": f"{GAME} env=tictactoe coach=[self_play] coach.self_play.save_every=100",
    "comings": f"{GAME} steps=100 {' '.join(game('Comings'))}",
    "visitor": f"{GAME} steps=100 {' '.join(game('Visitor'))}",
    "stages": "stages.yaml",
}
STAGES = """
    stages:
      - {agent: bc, trainer: {name: offline, demos: games}, steps: 120}
      - {agent: ppo, trainer: distributed, steps: 300, updater: {horizon: 16, epochs: 1}}
"""
SMALL = ("preset=none", "agent.hidden=[6]", "evaluator.episodes=1", "evaluator.max_steps=10", "device=cpu")


def outcome(name):
    words = (*SMALL, *CASES[name].split(), *["trainer=distributed"] * (name != "stages"))
    whole, resumes = train(*words, f"run_dir={name}/whole"), 0
    limit = min(whole.record["steps"] // 2, 120)
    while (pieces := train(*words, f"run_dir={name}/pieces", f"stop_after={limit}")).record["status"] != "finished":
        resumes += 1
    return {"resumes": resumes, "equal": fingerprint(whole) == fingerprint(pieces), "updates": whole.record["updates"]}


if __name__ == "__main__":
    found = {}
    write(f"stages-{os.environ['RANK']}", STAGES).replace("stages.yaml")
    for name in sys.argv[1:] or CASES:
        try:
            found[name] = outcome(name)
        except (runner.InputError, runner.RunError) as error:
            found[name] = {"error": str(error)}
    if os.environ["RANK"] == "0":
        Path("found.json").write_text(json.dumps(found, indent=1))
