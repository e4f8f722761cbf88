"""Whether an algorithm's runs repeat: from the same seed, across a resume, and in the saved policy."""

import contextlib
import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.cli.checking.findings import Finding, attempt
from runner.config.compose import compose
from runner.core.errors import RunError
from runner.core.spaces import MASK
from runner.parts.hooks import hookimpl
from runner.runs.launch import launch
from runner.storage.folder import RunFolder
from runner.storage.state import capture
from runner.training.behaviour import Behaviour
from runner.training.policy import Policy, load_policy
from runner.training.view import RunView, behaviours_of

# Long enough for several rollouts, or for replay to be drawn from and its targets to be synced.
_BUDGET = ("steps=10000", "updates=400")
_FEWEST_UPDATES = 4
_OBSERVATIONS = 200


class StateRecorder:
    """Keeps the live behaviour, notes its attributes as a launch begins and ends, and may stop it part of the way."""

    def __init__(self, stop_at_update: int = sys.maxsize) -> None:
        self.stop_at_update = stop_at_update

    @hookimpl
    def on_train_begin(self, run: RunView) -> None:
        self.behaviour = next(it for it in behaviours_of(run).values() if it.updater)
        self.at_start = self._attributes()

    @hookimpl
    def on_boundary(self, run: RunView) -> None:
        if run.counters.updates >= self.stop_at_update:
            run.stop()

    @hookimpl
    def on_train_end(self) -> None:
        self.at_end = self._attributes()

    def _attributes(self) -> dict[str, str]:
        found = {}
        for key, part in (("agent", self.behaviour.agent), ("updater", self.behaviour.updater)):
            for name, value in vars(part).items():
                if name not in ("settings", "context", "spaces", "agent"):
                    with contextlib.suppress(RunError, RecursionError):
                        found[f"{key}.{name}"] = _digest(capture(value))
        return found


def check_repeating(words: Sequence[str], folder: Path) -> Iterator[Finding]:
    def train(name: str, budget: Sequence[str], recorder: StateRecorder) -> RunFolder:
        return launch(compose([*words, *budget, f"run_dir={folder}/{name}"]), [recorder])

    budget: Sequence[str] = _BUDGET
    first = train("first", budget, live := StateRecorder())
    if first.record["updates"] < _FEWEST_UPDATES:
        budget = ("steps=200000", f"updates={_FEWEST_UPDATES}")
        first = train("longer", budget, live := StateRecorder())
    updates, weights = first.record["updates"], first.record["weights_sha256"]
    repeats = train("second", budget, StateRecorder()).record["weights_sha256"] == weights
    yield Finding.of(
        "same seed",
        repeats,
        f"{'the same' if repeats else 'different'} weights after {updates} updates",
        "Something draws from an unseeded generator or the clock, or keeps state in a global or a class attribute. "
        "Draw from self.rng, and keep state in attributes of self.",
    )

    def resume() -> Iterator[Finding]:
        train("pieces", budget, before := StateRecorder(stop_at_update=updates // 2))
        exact = train("pieces", budget, after := StateRecorder()).record["weights_sha256"] == weights
        lost = [name for name, digest in before.at_end.items() if after.at_start.get(name) != digest]
        yield Finding.of(
            "exact resume",
            exact,
            f"{'the same' if exact else 'different'} weights when stopped half way"
            + (f"; not restored: {', '.join(lost)}" if lost and not exact else ""),
            "State is left out of the checkpoint. Look at `transient`, at your own state_dict, at closures, and at "
            "tensors of the agent that are neither parameters nor buffers.",
        )

    skipped = [Finding("exact resume", "skipped", "it needs runs that repeat")]
    yield from attempt("exact resume", resume) if repeats else skipped
    yield from attempt("saved policy", lambda: [_compare(live.behaviour, first)])


def _compare(behaviour: Behaviour, run: RunFolder) -> Finding:
    live, saved = Policy(behaviour.agent), load_policy(run.policy_file, behaviour.name, run.config["plugins"])
    live.observation_space.seed(0)
    observations = [live.observation_space.sample() for _ in range(_OBSERVATIONS)]
    for observation in observations if behaviour.agent.spaces.mask_in_observation else ():
        observation[MASK] = np.ones_like(observation[MASK])
    encode = behaviour.agent.spaces.action.encode
    same = sum(np.allclose(encode(live.act(it)), encode(saved.act(it)), atol=1e-4) for it in observations)
    return Finding.of(
        "saved policy",
        same == _OBSERVATIONS,
        f"the live agent's action for {same} of {_OBSERVATIONS} observations",
        "The agent acts on something that is not in its state_dict, or `greedy` is random, as with dropout. "
        "Make each of its tensors a parameter, or use register_buffer.",
    )


def _digest(tree: Any) -> str:
    if isinstance(tree, dict | list):
        tree = [(key, _digest(item)) for key, item in (tree.items() if isinstance(tree, dict) else enumerate(tree))]
    return hashlib.sha256(tree.tobytes() if isinstance(tree, np.ndarray) else repr(tree).encode()).hexdigest()
