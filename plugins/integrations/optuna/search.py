"""Optuna samples (TPE) and prunes (below the median). Its study is an SQLite file beside the runs."""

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
from runner_plugins.tuning.search import HaltedError, Search, Winner, tell_trial

#: Trials that are drawn at random before the sampler models the scores, and that finish before any is pruned.
_RANDOM_TRIALS = 5
_UNPRUNED_TRIALS = 3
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


class OptunaSearch:
    def __init__(self, search: Search, sweep: provisional.Sweep, slots: int) -> None:
        self.search, self.sweep = search, sweep
        filling = min(math.ceil(slots / len(search.seeds)) + (slots > 1), _MOST_PARALLEL, search.settings.trials // 3)
        self.parallel = search.settings.parallel or max(1, filling)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        address = sqlalchemy.URL.create("sqlite", database=str(search.dir / "optuna.db"))
        self.storage = optuna.storages.RDBStorage(address.render_as_string())
        pruner = optuna.pruners.MedianPruner(_UNPRUNED_TRIALS)
        self.study = optuna.create_study(
            storage=self.storage, pruner=pruner, study_name="search", direction="maximize", load_if_exists=True
        )
        self.attempts: list[Attempt] = []

    def run(self) -> Winner | None:
        try:
            if not self.study.trials and (start := self.search.start()):
                self.study.enqueue_trial(start)
            if done := self._count(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL):
                runner.tell(f"Resuming after {done:,} trials")
            # The search is held by this process, so trials marked as running were interrupted.
            for frozen in self.study.get_trials(states=[TrialState.RUNNING]):
                self._seed_sampler(frozen.number)
                self._begin(optuna.Trial(self.study, frozen._trial_id), len(frozen.intermediate_values))
            self._queue_retries()
            while self._ask():
                self._step()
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
            if asked >= self.search.settings.trials and not self.study.get_trials(states=[TrialState.WAITING]):
                break
            self._seed_sampler(asked)
            self._begin(self.study.ask(), 0)
        return bool(self.attempts)

    def _seed_sampler(self, number: int) -> None:
        """One seed for the whole search would draw the first trials again after every resume."""
        seed = (self.search.settings.seed * 100_003 + number) % 2**32
        self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)

    def _begin(self, trial: Any, rung: int) -> None:
        values = {axis.key: _suggest(trial, axis) for axis in self.search.axes}
        try:
            jobs = self.search.jobs(f"trial {trial.number}", values, self.search.seeds)
        except InputError as error:
            self._end(Attempt(trial, [], rung, error=str(error)), TrialState.FAIL, "refused")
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
        share = self.search.shares[attempt.rung]
        if attempt.error:
            self._end(attempt, TrialState.FAIL, "failed")
        elif launches := [launch for job in attempt.jobs if (launch := rungs.next_launch(job, share))]:
            self.sweep.add(launches)
            attempt.awaited = {job.dir for job in launches} & self.sweep.pending.keys()
        elif share >= 1:
            attempt.trial.set_user_attr("training_return", rungs.training_return(attempt.jobs))
            self._end(attempt, TrialState.COMPLETE, "finished", rungs.score(attempt.jobs, share))
        else:
            score = rungs.score(attempt.jobs, share)
            attempt.trial.report(score, attempt.rung)
            # No episode has ended yet if the score is NaN, which says nothing against the trial.
            if not math.isnan(score) and attempt.trial.should_prune():
                self._end(attempt, TrialState.PRUNED, f"pruned at {share:.0%}")
            else:
                attempt.rung += 1

    def _end(self, attempt: Attempt, state: TrialState, outcome: str, score: float = math.nan) -> None:
        self.attempts = [other for other in self.attempts if other is not attempt]
        trial = attempt.trial
        trial.set_user_attr("runs", [str(job.dir.relative_to(self.search.dir)) for job in attempt.jobs])
        # `study.tell` would give a pruned trial its training return as its value, among the others' evaluations.
        self.storage.set_trial_state_values(trial._trial_id, state, [score] if state == TrialState.COMPLETE else None)
        reached = () if state == TrialState.FAIL else (attempt.jobs, self.search.shares[attempt.rung])
        tell_trial(f"trial {trial.number}", outcome, self.search.settings_at(trial.params), *reached)
        if attempt.error:
            runner.tell(f"  {attempt.error.splitlines()[0]}")

    def _winner(self) -> Winner | None:
        if not (finished := self.study.get_trials(states=[TrialState.COMPLETE])):
            return None
        best = max(finished, key=lambda trial: (trial.value, trial.user_attrs["training_return"]))
        name = f"trial {best.number}"
        return Winner(name, best.values[0], self.search.jobs(name, best.params, self.search.seeds), [(1, best.params)])


def _suggest(trial: Any, axis: provisional.Axis) -> Any:
    if axis.choices:
        return trial.suggest_categorical(axis.key, axis.choices)
    suggest = trial.suggest_int if isinstance(axis.low, int) else trial.suggest_float
    return suggest(axis.key, axis.low, axis.high, log=axis.log)
