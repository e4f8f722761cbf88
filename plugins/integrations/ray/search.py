"""ASHA and population-based training on Ray Tune.

Tune's own state is thrown away. Sampling is seeded and runs repeat exactly, so a search that is started again
passes through the runs that it has, and trains only what is missing.
"""

import json
import math
import os
import random
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from ray.tune.search import BasicVariantGenerator

import runner
from runner import Job, provisional
from runner.provisional import Axis
from runner_plugins.tuning.search import HaltedError, Result, Search, Winner

from .launcher import RayLauncher
from .trainables import Member, Plan, Trial, member_job

_SWITCHES = ("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "TUNE_DISABLE_SIGINT_HANDLER")


def search_on_ray(search: Search, sweep: provisional.Sweep) -> Winner | None:
    launcher, settings, is_pbt = sweep.launcher, search.settings, search.settings.method == "pbt"
    assert isinstance(launcher, RayLauncher)
    os.environ.update(dict.fromkeys(_SWITCHES, "1"))
    # Tune draws from the global generators.
    random.seed(settings.seed)
    np.random.seed(settings.seed)
    domains = {axis.key: _domain(axis) for axis in search.axes}
    points = [{key: domain.sample() for key, domain in domains.items()} for _ in range(settings.trials)]
    points[0] |= search.start()
    jobs = [
        search.jobs(f"member {number}", values, [search.seeds[0] + number])
        if is_pbt
        else search.jobs(f"trial {number}", values, search.seeds)
        for number, values in enumerate(points)
    ]
    resources = launcher.resources(max((job for trial in jobs for job in trial), key=lambda job: job.cpus))
    schedules, objective = search.schedules(points[0]), search.objective
    plan = Plan(jobs, search.shares, search.dir, launcher.stop_file, resources["GPU"] > 0, schedules, objective)
    watcher = Watcher(plan, sweep, search)
    with warnings.catch_warnings(action="ignore"):
        tune.run(
            tune.with_parameters(Member if is_pbt else Trial, plan=plan),
            config={"values": domains},
            search_alg=BasicVariantGenerator([{"values": it} for it in points], settings.parallel or 0),
            num_samples=settings.trials,
            scheduler=Population(search.axes, domains, settings.seed) if is_pbt else _halving(settings.rungs),
            metric="score",
            mode="max",
            resources_per_trial=tune.PlacementGroupFactory([{name: it for name, it in resources.items() if it}]),
            storage_path=str(launcher.scratch),
            callbacks=[watcher],
            max_failures=3,
            raise_on_failed_trial=False,
            reuse_actors=True,
            verbose=0,
        )
    sign = objective.sign
    return max(watcher.finishers, key=lambda it: (sign * it.score, sign * objective.overall(it.jobs)), default=None)


class Watcher(tune.Callback):
    """On the launching side: tells the user and the callbacks of each result, and obeys Ctrl-C."""

    def __init__(self, plan: Plan, sweep: provisional.Sweep, search: Search) -> None:
        self.plan, self.sweep, self.search = plan, sweep, search
        self.is_pbt = search.settings.method == "pbt"
        self.finishers: list[Winner] = []
        self.halted = False

    def on_step_begin(self, iteration: int, trials: Sequence[Any], **info: Any) -> None:
        if self.sweep.interrupted or self.sweep.stopped or self.halted:
            self.sweep.launcher.stop()
            if not any(run.alive for run in runner.RunFolder.under(self.plan.folder)):
                self.sweep.wait()
                raise HaltedError

    def on_trial_result(self, iteration: int, trials: Sequence[Any], trial: Any, result: Any, **info: Any) -> None:
        facts, score = json.loads(result["facts"]), result["score"] * self.plan.objective.sign
        jobs, chain = self._jobs(facts), facts["chain"]
        for job in jobs:
            self.sweep.announce(job)
        name, share = f"{'member' if self.is_pbt else 'trial'} {facts['number']}", facts["share"]
        number, values = facts["number"], facts["values"]
        if facts["status"] == "stopped":
            self.halted = True
        elif facts["status"] != "reached":
            self.search.report(name, Result(number, "failed", values, jobs))
            runner.tell(f"  {facts['error'].splitlines()[0]}")
        else:
            if len(chain) > 1 and chain[-2]["number"] != facts["number"]:
                runner.tell(f"{name} took over the state of member {chain[-2]['number']} at {chain[-2]['share']:.0%}")
            outcome = "finished" if share >= 1 else f"at {share:.0%}"
            self.search.report(name, Result(number, outcome, values, jobs, share))
            if share >= 1 and not math.isnan(score):
                schedule = [(it["share"], it["values"]) for it in chain[:-1]]
                self.finishers.append(Winner(name, score, jobs, [*schedule, (1, (chain or [facts])[-1]["values"])]))

    def on_trial_error(self, iteration: int, trials: Sequence[Any], trial: Any, **info: Any) -> None:
        runner.tell(f"Ray Tune gave up on a trial: {str(trial.get_error()).strip().splitlines()[-1]}", "warning")

    def _jobs(self, facts: Mapping[str, Any]) -> list[Job]:
        if not self.is_pbt:
            return self.plan.jobs[facts["number"]]
        unfinished = [dict(facts)] if facts["status"] != "reached" else []
        return [member_job(self.plan, facts["seed_of"], facts["chain"] + unfinished)]


def _domain(axis: Axis) -> Any:
    if axis.choices:
        return tune.choice(axis.choices)
    if isinstance(axis.low, int):
        return (tune.lograndint if axis.log else tune.randint)(axis.low, int(axis.high) + 1)
    return (tune.loguniform if axis.log else tune.uniform)(axis.low, axis.high)


def _halving(rung_count: int) -> ASHAScheduler:
    """After 1, 2, 4... rungs, a trial goes on only if it is in the better half of those that got so far."""
    return ASHAScheduler("rung", max_t=rung_count, grace_period=1, reduction_factor=2)


class Population(PopulationBasedTraining):
    """Whom a member copies, and how its rates change, depends only on the seed and the rung."""

    def __init__(self, axes: Sequence[Axis], domains: Mapping[str, Any], seed: int) -> None:
        def inside(config: dict[str, Any]) -> dict[str, Any]:
            return {"values": {it.key: min(max(config["values"][it.key], it.low), it.high) for it in axes}}

        super().__init__(
            "rung",
            perturbation_interval=1,
            hyperparam_mutations={"values": dict(domains)},
            custom_explore_fn=inside,
            synch=True,
            log_config=False,
        )
        self.seed = seed

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        # Tune's event loop draws on the same generators, as often as timing has it.
        with provisional.OwnGlobals(self.seed * 100_003 + result["rung"], with_torch=False):
            return super().on_trial_result(tune_controller, trial, result)
