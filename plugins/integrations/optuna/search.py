"""Optuna samples and prunes. Its study is an SQLite file beside the runs."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.trial import TrialState

import runner
from runner import InputError, Job, provisional
from runner_plugins.tuning import rungs
from runner_plugins.tuning.search import HaltedError, Result, Search, Winner

from . import named
from .importance import importance
from .space import Distributions, Unrepeating

#: More at once would leave the sampler little to learn from.
_MOST_PARALLEL = 16


@dataclass
class Attempt:
    """A trial whose runs are on their way to the rung `rung`."""

    trial: Any
    jobs: list[Job]
    rung: int
    awaited: set[Path] = field(default_factory=set)
    error: str = ""


def check(search: Search) -> None:
    settings = search.settings
    named.make_sampler(settings.sampler, 0)
    named.make_pruner(settings.pruner, settings.rungs)
    endless = [it.key for it in search.axes if not it.choices and not isinstance(it.low, int)]
    if endless and (name := named.name_of(settings.sampler)) in named.EXHAUSTIVE:
        raise InputError(f"tune.sampler={name} tries every value, and {endless[0]} is an interval. List its values.")


class OptunaSearch:
    def __init__(self, search: Search, sweep: provisional.Sweep, slots: int) -> None:
        self.search, self.sweep = search, sweep
        filling = min(math.ceil(slots / len(search.seeds)) + (slots > 1), _MOST_PARALLEL, search.settings.trials // 3)
        self.parallel = search.settings.parallel or max(1, filling)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        address = sqlalchemy.URL.create("sqlite", database=str(search.dir / "optuna.db"))
        self.storage = optuna.storages.RDBStorage(address.render_as_string())
        self.study = optuna.create_study(
            storage=self.storage,
            pruner=named.make_pruner(search.settings.pruner, search.settings.rungs),
            study_name="search",
            direction=search.settings.direction,
            load_if_exists=True,
        )
        self.space = Distributions(search.conditions, trials := self.study.trials)
        #: The step that the first rung is reported as. Halving pruners count from 1; a study keeps the count it has.
        self.first_step = min((step for it in trials for step in it.intermediate_values), default=1)
        self.attempts: list[Attempt] = []
        #: Whether this launch has begun a trial, and ended one. It does both, however short its time.
        self.began_one = self.ended_one = False
        self.importance: dict[str, float] = {}

    def run(self) -> Winner | None:
        try:
            if not self.study.trials and (start := self.search.start()):
                self.study.enqueue_trial(self.space.params(start))
            if done := self._count(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL):
                runner.tell(f"Resuming after {done:,} trials")
            ended = self.study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL])
            self.search.results |= {it.number: self._result(it) for it in ended}
            # The search is held by this process, so trials marked as running were interrupted.
            for frozen in self.study.get_trials(states=[TrialState.RUNNING]):
                self._seed_sampler(frozen.number)
                self._begin(optuna.Trial(self.study, frozen._trial_id), len(frozen.intermediate_values))
            self._queue_retries()
            while self._ask():
                self._step()
            self.importance = importance(self.study.trials, self.search.objective.sign)
            return self._winner()
        finally:
            self.storage.engine.dispose()

    def _count(self, *states: TrialState) -> int:
        """Retries are not counted."""
        return sum("retry_of" not in it.user_attrs for it in self.study.get_trials(deepcopy=False, states=states))

    def _queue_retries(self) -> None:
        """A failed trial cannot be reopened, so a new one takes its values, and with them its runs' checkpoints."""
        retried = {trial.user_attrs.get("retry_of") for trial in self.study.get_trials(deepcopy=False)}
        for trial in self.study.get_trials(states=[TrialState.FAIL]):
            # One without runs was refused for its values, and would be again.
            if trial.number not in retried and trial.user_attrs.get("runs"):
                runner.tell(f"Retrying trial {trial.number}, which failed")
                self.study.enqueue_trial(trial.params, user_attrs={"retry_of": trial.number})

    def _ask(self) -> bool:
        """Begin trials while there is room. Returns whether any is under way."""
        while len(self.attempts) < self.parallel:
            asked = self._count(*(state for state in TrialState if state != TrialState.WAITING))
            spent = asked >= self.search.settings.trials or not self.space.leads_to_new({}, self._tried())
            if (self.began_one and self.search.is_late) or (
                spent and not self.study.get_trials(states=[TrialState.WAITING])
            ):
                break
            self._seed_sampler(asked)
            self._begin(self.study.ask(), 0)
        return bool(self.attempts)

    def _tried(self) -> list[dict[str, Any]]:
        return [it.params for it in self.study.get_trials(deepcopy=False) if it.params]

    def _seed_sampler(self, number: int) -> None:
        """One seed for the whole search would draw the first trials again after every resume."""
        seed = (self.search.settings.seed * 100_003 + number) % 2**32
        sampler = named.make_sampler(self.search.settings.sampler, seed)
        self.study.sampler = Unrepeating(sampler, self.space, self._tried(), seed)

    def _begin(self, trial: Any, rung: int) -> None:
        values, self.began_one = self.space.draw(trial), True
        try:
            jobs = self.search.jobs(f"trial {trial.number}", values, self.search.seeds)
        except InputError as error:
            self._end(Attempt(trial, [], rung, error=str(error)), TrialState.FAIL)
        else:
            self.attempts.append(Attempt(trial, jobs, rung))

    def _step(self) -> None:
        if idle := next((attempt for attempt in self.attempts if not attempt.awaited), None):
            self._advance(idle)
            return
        for ending in self.sweep.wait():
            if self.sweep.stopped or rungs.stopped_from_outside(ending):
                raise HaltedError
            for attempt in self.attempts:
                if ending.dir in attempt.awaited:
                    attempt.awaited.remove(ending.dir)
                    attempt.error = attempt.error or ending.error

    def _advance(self, attempt: Attempt) -> None:
        share, objective = self.search.shares[attempt.rung], self.search.objective
        if attempt.error:
            self._end(attempt, TrialState.FAIL)
        elif launches := [launch for job in attempt.jobs if (launch := rungs.next_launch(job, share))]:
            if (
                self.search.is_late
                and self.ended_one
                and self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            ):
                runner.tell(f"Time is up, so trial {attempt.trial.number} waits for the next launch")
                self.attempts.remove(attempt)
                return
            self.sweep.add(launches)
            attempt.awaited = {job.dir for job in launches} & self.sweep.pending.keys()
        elif share >= 1:
            if math.isnan(score := objective.score(attempt.jobs, share)):
                attempt.error = f"Its {objective.metric} is not a number."
                return
            attempt.trial.set_user_attr("training_return", objective.overall(attempt.jobs))
            self._end(attempt, TrialState.COMPLETE, score)
        else:
            score = objective.score(attempt.jobs, share)
            attempt.trial.report(score, self.first_step + attempt.rung)
            # No episode has ended yet if the score is NaN, which says nothing against the trial.
            if not math.isnan(score) and attempt.trial.should_prune():
                self._end(attempt, TrialState.PRUNED)
            else:
                attempt.rung += 1

    def _end(self, attempt: Attempt, state: TrialState, score: float = math.nan) -> None:
        self.attempts = [other for other in self.attempts if other is not attempt]
        trial, self.ended_one = attempt.trial, True
        trial.set_user_attr("runs", [str(job.dir.relative_to(self.search.dir)) for job in attempt.jobs])
        # `study.tell` would give a pruned trial its training return as its value, among the others' evaluations.
        self.storage.set_trial_state_values(trial._trial_id, state, [score] if state == TrialState.COMPLETE else None)
        self.search.report(f"trial {trial.number}", self._result(self.storage.get_trial(trial._trial_id), attempt.jobs))
        if attempt.error:
            runner.tell(f"  {attempt.error.splitlines()[0]}")

    def _result(self, trial: Any, jobs: list[Job] | None = None) -> Result:
        values = self.space.values(trial.params)
        if not trial.user_attrs.get("runs"):
            return Result(trial.number, "refused", values)
        jobs = jobs or self.search.jobs(f"trial {trial.number}", values, self.search.seeds)
        if trial.state == TrialState.PRUNED:
            share = self.search.shares[trial.last_step - self.first_step]
            return Result(trial.number, f"pruned at {share:.0%}", values, jobs, share)
        finished = trial.state == TrialState.COMPLETE
        return Result(trial.number, "finished" if finished else "failed", values, jobs, finished)

    def _winner(self) -> Winner | None:
        if not (finished := self.study.get_trials(states=[TrialState.COMPLETE])):
            return None
        if not self.space.leads_to_new({}, self._tried()):
            runner.tell("Every combination has been tried")
        sign = self.search.objective.sign
        best = max(finished, key=lambda it: (sign * it.values[0], sign * it.user_attrs["training_return"]))
        result = self.search.results[best.number]
        return Winner(f"trial {best.number}", best.values[0], result.jobs, [(1, result.values)])
