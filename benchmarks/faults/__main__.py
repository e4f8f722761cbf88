"""The fault campaign: break live runs at drawn moments, and compare each with the run that was never broken.

    python benchmarks/faults                      # 200 faults
    python benchmarks/faults --faults 8           # one of each kind

Each run draws an agent, a trainer, an env, wrappers and an encoder, reports to a real `mlflow server` on loopback, and
is launched with the same command until it finishes. A fault counts only once it has left its mark. Exits with 1 if any
run differs, and then keeps the logs and the folders. Only a run whose env hides its state may differ, if it says so.
"""

import argparse
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests/helpers"))
from disk import Disk, own_mounts
from probing import VALID, small
from server import Server
from support import ENVS, toy
from trial import HIDDEN, KINDS, Trial

STEPS, SAVES = 2000, 10
DISCRETE = (("env=cartpole",), ("env=acrobot",), toy("Untidy"))
CONTINUOUS = (("env=pendulum",), ("env=mountaincar_continuous",))
#: Envs with state that outlives an episode.
REMEMBERING = ("Number", "Containers", "Generators", "Tensors", "in_closure", "Chancy", HIDDEN)
WRAPPERS = ("NormalizeReward", "NormalizeObservation", "RecordEpisodeStatistics")
ENCODERS = Path(__file__).with_name("encoders.py")


def draw_run(rng: random.Random, with_workers: bool) -> tuple[str, ...]:
    pool = with_workers and rng.random() < 0.4
    agent, trainer = rng.choice([pair for pair in VALID if (pair[1] == "pool") == pool])
    chooses = agent in ("dqn", "qrdqn")
    replays = chooses or agent in ("ddpg", "td3", "sac", "tqc", "crossq", "droq")
    env = rng.choice(DISCRETE if chooses else CONTINUOUS if replays else DISCRETE + CONTINUOUS)
    if (chooses or not replays) and rng.random() < 0.6:
        # Evaluation moves a class attribute too, and it is saved only in a process that training's copies are in.
        name = rng.choice(REMEMBERING if with_workers or trainer == "pool" else (*REMEMBERING, "OnClass"))
        env = ("env=gym", f"env.id={ENVS.with_name('remembering_envs.py')}:{name}")
    if wrappers := [name for name in WRAPPERS if rng.random() < 0.3]:
        env += (f"env.wrappers=[{','.join(wrappers)}]",)
    if encoder := rng.choice([None, None, "batchnorm", "dropout"]):
        env += (f"plugins=[{ENCODERS}]", f"encoder={encoder}")
    options = ["updater.lr=linear:1e-3:0", "evaluator.every=700"]
    options += ["updater.prioritised=true"] if replays else ["agent.normalise=true"]
    return (
        *small(agent, trainer),
        *env,
        *(option for option in options if rng.random() < 0.5),
        *(("updater.update_every=16", "updater.buffer_size=1200") * replays),
        *(["env.workers=1"] * (with_workers and not pool)),
        f"seed={rng.randrange(1000)}",
        *(f"steps={STEPS}", "log_every=50", "env.max_episode_steps=23", "env.timeout=3", "env.restarts=20"),
        f"callbacks.checkpoint.every={STEPS // SAVES}",
    )


def campaign(faults: int, seed: int, folder: Path, disk: Disk, server: Server) -> bool:
    rng, struck, runs, wrong = random.Random(seed), Counter[tuple[str, str]](), Counter[str](), 0
    faults_in = Counter[str]()

    def wanted() -> Counter[str]:
        """Each kind gets an equal share."""
        shares = Counter(KINDS[index % len(KINDS)] for index in range(faults))
        return shares - Counter(kind for kind, _ in struck.elements())

    while left := wanted():
        on_workers = left["dead worker"] + left["hung worker"]
        words = draw_run(rng, with_workers=rng.random() < 1.3 * on_workers / left.total())
        trial = Trial(f"run-{runs.total()}", words, rng.random(), left, folder, disk, server)
        verdict, problems = trial.run()
        struck.update(trial.struck)
        runs[verdict] += 1
        faults_in[verdict] += len(trial.struck)
        wrong += bool(problems)
        print(f"{trial.name}  {trial.title}: {verdict}, after {len(trial.struck)} faults", flush=True)
        for problem in problems:
            print(f"    {problem}", flush=True)
        if problems and trial.folder.dir.exists():
            shutil.copytree(trial.folder.dir, folder / trial.name)
        shutil.rmtree(trial.folder.dir, ignore_errors=True)
        if wrong >= 5:
            break
    moments = sorted({moment for _, moment in struck})
    print(f"\n| Fault | Struck | {' | '.join(moments)} |\n|---|---|{'---|' * len(moments)}")
    for kind in KINDS:
        counts = [struck[kind, moment] for moment in moments]
        print(f"| {kind} | {sum(counts)} | {' | '.join(map(str, counts))} |")
    print(f"\n{struck.total()} faults in {runs.total()} runs")
    for verdict, count in runs.items():
        print(f"  {verdict}: {count} runs, {faults_in[verdict]} faults")
    print(f"The full disk was {disk}.")
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    may_mount = own_mounts()
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    os.chdir(folder)
    with Server(folder) as server, Disk(folder / "disk", may_mount) as disk:
        os.environ["MLFLOW_TRACKING_URI"] = server.uri
        passed = campaign(options.faults, options.seed, folder, disk, server)
    if not passed:
        sys.exit(f"The logs and the runs that differ are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
