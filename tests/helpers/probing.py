"""Ways to use probes.py, and the agents and trainers that tests go through."""

import signal
from pathlib import Path

from support import command, fingerprint, train

from runner import provisional

PROBES = Path(__file__).with_name("probes.py")
PLUGINS = f"plugins=[{PROBES}]"
SPYING = (PLUGINS, "reward=[env,spy]")

ON_POLICY = ("ppo", "a2c", "trpo", "reinforce")
CONTINUOUS = ("ddpg", "td3", "sac", "tqc", "crossq", "droq")
AGENTS = (*ON_POLICY, "dqn", "qrdqn", *CONTINUOUS)
TRAINERS = ("steps", "episodes", "pool", "threaded")
#: The pairs that cannot work, and the reason that their refusal gives.
INVALID = {
    ("a2c", "threaded"): "updates old",
    ("trpo", "threaded"): "updates old",
    ("reinforce", "threaded"): "updates old",
    ("reinforce", "steps"): "whole episodes",
}
VALID = [(agent, trainer) for agent in AGENTS for trainer in TRAINERS if (agent, trainer) not in INVALID]


def probe(name, **arguments):
    """The arguments that select an env of probes.py."""
    return "env=gym", f"env.id={PROBES}:{name}", *(f"env.kwargs.{key}={value}" for key, value in arguments.items())


def spy():
    """The spy that was made last."""
    return provisional.import_object(f"{PROBES}:SPIES")[-1]


def small(agent, trainer=None):
    """A pair with networks and batches small enough for a run of a few hundred steps."""
    own = {
        "ppo": ("updater.horizon=16", "updater.epochs=2"),
        "a2c": (),
        "trpo": ("updater.horizon=16", "updater.epochs=2", "updater.cg_steps=4"),
        "reinforce": ("updater.horizon=16",),
    }.get(agent, ("updater.warmup=20", "updater.batch_size=16", "updater.update_every=4", "updater.n_step=2"))
    own += {"crossq": ("updater.critic_hidden=null",), "droq": ("updater.gradient_steps=2",)}.get(agent, ())
    chosen = (f"trainer={trainer}", *["trainer.workers=1"] * (trainer == "pool")) if trainer else ()
    return f"agent={agent}", "preset=none", "agent.hidden=[16]", "env.copies=2", "evaluator.episodes=1", *own, *chosen


def series(run, key):
    return [row[key] for row, _ in run.metrics() if key in row]


def assert_resumes_after_kill_9(*settings, steps):
    settings = (*settings, f"steps={steps}", PLUGINS)
    killed = command(*settings, "run_dir=a", "callbacks=[killer]", f"callbacks.checkpoint.every={steps // 5}")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    run = train(*settings, "run_dir=a")
    assert [(0 < resume["step"] < steps, resume["exact"]) for resume in run.record["resumes"]] == [(True, True)]
    assert fingerprint(run) == fingerprint(train(*settings, "run_dir=b"))
