"""Runs as Ray Tune's trainables. One step trains to the next rung. All weights stay in the run folders."""

import json
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from runner import Ending, Job, Schedule
from runner_plugins.tuning import rates, rungs
from runner_plugins.tuning.objective import Objective, lessons_left
from runner_plugins.tuning.winner import rung_job

from .launcher import run_on_node

_LOWEST = -1e300


@dataclass(frozen=True)
class Plan:
    """`jobs` has each trial's runs, one a seed."""

    jobs: list[list[Job]]
    shares: list[float]
    folder: Path
    stop_file: Path
    with_gpus: bool
    #: The shapes of a population's rates.
    schedules: dict[str, Schedule]
    objective: Objective

    def score(self, jobs: list[Job], share: float) -> float:
        """Higher is better."""
        return self.objective.sign * self.objective.score(jobs, share)


class Trial(tune.Trainable):
    """A trial with fixed settings, for ASHA."""

    def setup(self, config: dict[str, Any], plan: Plan) -> None:  # type: ignore[override]
        self.plan = plan
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        # Tune numbers its trials at the end of their ids. The config cannot say it: PBT copies that from the strong.
        self.number = int(self.trial_id.rpartition("_")[2])
        self.values = config["values"]
        self.state: dict[str, Any] = {"rung": 0, "seed_of": self.number, "chain": []}
        return True

    def step(self) -> dict[str, Any]:
        jobs, share = self.plan.jobs[self.number], self._next_share()
        ending = next((ending for job in jobs if (ending := self._train(job, share))), None)
        return self._result(math.nan if ending else self.plan.score(jobs, share), share, ending, done=bool(ending))

    def save_checkpoint(self, folder: str) -> None:
        Path(folder, "state.json").write_text(json.dumps(self.state))

    def load_checkpoint(self, folder: Any) -> None:
        self.state = json.loads(Path(folder, "state.json").read_text())

    def _next_share(self) -> float:
        self.state["rung"] += 1
        return self.plan.shares[self.state["rung"] - 1]

    def _train(self, job: Job, share: float) -> Ending | None:
        """Returns how the run ended if it did not get there."""
        while True:
            # After its node has died, a folder stays held until its heartbeat is stale.
            while job.folder.alive and not self.plan.stop_file.exists():
                time.sleep(1)
            if (launch := rungs.next_launch(job, share)) is None:
                return None
            ending = run_on_node(launch, self.plan.stop_file, self.plan.with_gpus)
            if ending.status != "finished" and self.plan.stop_file.exists():
                return Ending(job.dir, "stopped")
            if ending.status in ("failed", "lost") or rungs.stopped_from_outside(ending):
                return ending

    def _result(self, score: float, share: float, ending: Ending | None, done: bool) -> dict[str, Any]:
        facts = {"number": self.number, "values": self.values, "share": share, **self.state}
        facts |= {"status": ending.status, "error": ending.error} if ending else {"status": "reached"}
        # As text, because Tune flattens what it is given.
        return {"score": score, "rung": self.state["rung"], "done": done or share >= 1, "facts": json.dumps(facts)}


class Member(Trial):
    """A member of a population. Each rung is a new run that goes on from the last, its own or a stronger member's.

    A run never moves past its rung, so whoever continues from it later gets the state that was scored.
    """

    def step(self) -> dict[str, Any]:
        share, chain = self._next_share(), self.state["chain"]
        this = {"number": self.number, "rung": self.state["rung"], "share": share, "values": self.values}
        job = member_job(self.plan, self.state["seed_of"], [*chain, this])
        if chain and (last := member_job(self.plan, self.state["seed_of"], chain)).folder.state == "finished":
            # It reached stop_at_return, or its last rollout spent the budget.
            return self._result(self.plan.score([last], share), share, None, done=False)
        if ending := self._train(job, share):
            # It stays, as the weakest, so that the others do not wait for it and it is replaced.
            return self._result(-math.inf, share, ending, done=False)
        chain.append(this)
        score = self.plan.score([job], share)
        # Those without a return yet rank below the others, by how many lessons they have before them.
        unscored = _LOWEST * (1 + lessons_left(job))
        return self._result(unscored if math.isnan(score) else score, share, None, done=False)


def member_job(plan: Plan, seed_of: int, chain: list[dict[str, Any]]) -> Job:
    """The run at the end of a chain. The chain keeps the seed of the member that began it."""
    job = first = plan.jobs[seed_of][0]
    for index, it in enumerate(chain):
        values = rates.shaped(it["values"], plan.schedules)
        parent = str(job.dir) if index else None
        job = rung_job(first, plan.folder / f"member-{it['number']}", it["rung"], values, parent)
    return job
