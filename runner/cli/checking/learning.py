"""Whether an algorithm learns the right thing: it trains on the probe env, and its choices and values are read."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from runner.cli.checking import probe_env
from runner.cli.checking.findings import Finding
from runner.config.compose import compose
from runner.parts.hooks import hookimpl
from runner.runs.launch import launch
from runner.toolkit import Batch, array
from runner.training.behaviour import Behaviour
from runner.training.policy import Policy
from runner.training.view import RunView, behaviours_of

# Whichever comes first. A sound algorithm is stopped long before either.
_BUDGET = ("steps=60000", "updates=6000")
# How far a value may be from the known one, as a share of that.
_TOLERANCE = 0.2
_FEWEST_READINGS = 4

#: Each check: its choices, its state of known value, and what a failure usually means.
_CHECKS = {
    "learning": (
        ["cue"],
        None,
        "The best action depends only on the observation, and pays at once. If the worse one is chosen, a sign is "
        "flipped: the advantage's or the loss's. If it is chance, no gradient reaches the agent, or rows are mixed up.",
    ),
    "constant reward": (
        ["end"],
        "once",
        "A terminated episode has no future. Multiply the next value by batch.discount(gamma), which is 0 there. "
        "If only the value is off, look at the critic's loss, its shapes and its optimiser.",
    ),
    "discounting": (
        ["wait", "hurry"],
        "later",
        "A reward one step away must count updater.gamma times as much as one now. Look for a discount that is "
        "fixed, left out or applied twice, and for returns that run on into the next episode.",
    ),
    "time limits": (
        ["go on"],
        "forever",
        "A time limit is treated as terminal, or the bootstrap reads the next episode's first observation. "
        "Where `truncated` is true, bootstrap from `next_observation`. Only `terminated` ends the return.",
    ),
}


class LearningMonitor:
    """Takes readings ever further apart, and stops the run once they have been right for half of its updates."""

    def __init__(self, task: probe_env.ProbeEnv) -> None:
        self.task = task
        self.readings: list[dict[str, float]] = []
        self.updates: list[int] = []
        self.right_in_a_row = 0

    @hookimpl
    def on_boundary(self, run: RunView) -> None:
        updates = run.counters.updates
        if updates <= (1.06 * self.updates[-1] if self.updates else 0):
            return
        (behaviour,) = behaviours_of(run).values()
        assert behaviour.updater is not None
        self.readings.append(reading := _read(behaviour, self.task))
        self.updates.append(updates)
        # Returns of whole episodes, with no critic, have nothing to bootstrap from.
        self.bootstraps = "once" in reading or not behaviour.updater.whole_episodes
        right = all(_judge(name, reading).verdict == "ok" for name in self.checks())
        self.right_in_a_row = self.right_in_a_row + 1 if right else 0
        # A wrong estimate may pass through the right value on its way, but does not stay for so long.
        if self.right_in_a_row >= _FEWEST_READINGS and updates >= 2 * self.updates[-self.right_in_a_row]:
            run.stop()

    def checks(self) -> list[str]:
        return [name for name in _CHECKS if self.bootstraps or name != "time limits"]


def check_learning(words: Sequence[str], task: probe_env.ProbeEnv) -> Iterator[Finding]:
    if not compose([*words, *task.words()]).part("updater").cls.seeks_reward:
        yield Finding("learning", "skipped", "this updater does not seek the reward")
        return
    known_rewards = (f"updater.gamma={probe_env.GAMMA}", "reward=[env]", "reward.env={scale:false,clip:null,weight:1}")
    run = launch(compose([*_BUDGET, *words, *task.words(), *known_rewards]), [monitor := LearningMonitor(task)])
    if not monitor.readings:
        yield Finding("learning", "FAILED", f"no update in {run.record['steps']:,} steps", "ready() is never true.")
        return
    last = monitor.readings[-_FEWEST_READINGS:]
    reading = {key: float(np.mean([it[key] for it in last])) for key in last[0]}
    learns = _judge("learning", reading).verdict == "ok"
    for name in _CHECKS:
        if name not in monitor.checks():
            yield Finding(name, "skipped", "it learns from whole episodes and has no critic")
        elif learns or name == "learning":
            yield _judge(name, reading)
        else:
            yield Finding(name, "skipped", "it needs an agent that learns")


def _read(behaviour: Behaviour, task: probe_env.ProbeEnv) -> dict[str, float]:
    """The preference in each state with a choice, and half the gap between the values of each state's two variants."""
    agent, policy, reading = behaviour.agent, Policy(behaviour.agent), {}
    for state in probe_env.STATES[len(probe_env.FIXED) :]:
        policy.reset()
        reading[state] = probe_env.preference(state, policy.act(task.show({state: 1})))
    observation = np.array([agent.spaces.observation.encode(task.show({state: 1})) for state in probe_env.FIXED])
    memory = np.zeros((len(observation), agent.memory_size + agent.noise_size), np.float32)
    action, extras = agent.act(observation, memory)
    batch = Batch({"observation": observation, "action": action, "reward": np.zeros(len(action)), **extras})
    with torch.no_grad():
        estimates = behaviour.updater.estimate_values(batch) if behaviour.updater else None
    if estimates is not None:
        values = dict(zip(probe_env.FIXED, array(estimates).reshape(-1).tolist(), strict=True))
        reading |= {name: (values[f"{name}+"] - values[f"{name}-"]) / 2 for name in probe_env.VALUES}
    return reading


def _judge(name: str, reading: dict[str, float]) -> Finding:
    choices, state, meaning = _CHECKS[name]
    right = [reading[choice + variant] > 0 for choice in choices for variant in "+-"]
    passed, seen = all(right), f"the better action in {sum(right)} of {len(right)} states"
    if state is not None and state in reading:
        passed &= abs(reading[state] - probe_env.VALUES[state]) <= _TOLERANCE * probe_env.VALUES[state]
        seen += f"; a value of {reading[state]:.2f} where it is {probe_env.VALUES[state]:g}"
    return Finding.of(name, passed, seen, meaning)
