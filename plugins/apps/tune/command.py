"""Search for the settings that give the best score. Run again, the search resumes."""

import datetime
import os
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import replace

import runner
from runner import InputError, provisional
from runner_plugins.tuning.ready import with_ready_axes
from runner_plugins.tuning.search import MOST_TRIALS, HaltedError, Search, TuneSettings, Winner, tell_columns
from runner_plugins.tuning.winner import confirm, publish

from .overview import write_overview

_EXAMPLE = "'updater.lr=tag(log,interval(1e-5,1e-2))' updater.gamma=0.98,0.99"
_UNSEARCHABLE = ("seed", "study")


def main(words: Sequence[str]) -> None:
    parser = runner.Parser("tune", __doc__)
    parser.epilog = f"examples:\n  runner tune agent=sac env=pendulum\n  runner tune agent=ppo env=acrobot {_EXAMPLE}"
    parser.add_settings(TuneSettings, "tune.")
    parser.add_argument("words", nargs="*", metavar="[FILE.yaml] KEY=VALUE", help="what is fixed and what is searched")
    parser.add_config_flags()
    options = parser.read(words)
    given = [*options.config_flags, *options.words]
    space = provisional.Space(given, section="tune")
    settings = provisional.build_settings(TuneSettings, space.own, "tune")
    if settings.timeout and "trials" not in space.own:
        settings = replace(settings, trials=MOST_TRIALS)
    if settings.method == "optuna":
        runner.require("optuna", "tune")
    else:
        space = provisional.Space(["launcher=ray", *given], section="tune")
    if settings.ready or (settings.ready is None and not space.axes):
        space = with_ready_axes(space, rates_only=settings.method == "pbt")
    _check_axes(space)
    with provisional.Sweep(space.hydra_launcher, line_per_job=False) as sweep:
        search = Search(space, settings, shlex.join(["runner", "tune", *words]))
        try:
            summary = _search(search, sweep)
        except HaltedError:
            summary = "A run was stopped, and the search with it. To resume, run the same command."
        finally:
            sweep.halt()
        runner.tell(summary)


def _search(search: Search, sweep: provisional.Sweep) -> str:
    method, corners = search.settings.method, search.corners()
    if method != "optuna" and (search.config.part("launcher").name != "ray" or search.space.hydra_launcher):
        raise InputError(f"tune.method={method} runs on Ray Tune. Leave the launcher out, or use tune.method=optuna.")
    if method == "optuna":
        from runner_plugins.integrations.optuna import search as optuna

        optuna.check(search)
    sweep.check(corners)
    launcher = sweep.open(corners[0])
    launcher.admit(corners)
    winner: Winner | None
    with search.held():
        runner.tell(f"Searching with {method}, {_budget(search.settings)}, in {os.path.relpath(search.dir)}")
        for axis in search.axes:
            span = ", ".join(axis.choices) or f"{axis.low:g} to {axis.high:g}" + ", in the logarithm" * axis.log
            runner.tell(f"  {axis.key}: {textwrap.shorten(span, 80, placeholder=' ...')}")
        if keys := ", ".join(search.flattened):
            runner.tell(f"It began with a constant {keys}, and goes on so. To keep the schedule: study=NEW", "note")
        tell_columns()
        if method == "optuna":
            study = optuna.OptunaSearch(search, sweep, launcher.slots(corners[0]))
            winner, importance = study.run(), study.importance
        else:
            from runner_plugins.integrations.ray.search import search_on_ray

            winner, importance = search_on_ray(search, sweep), {}
        written = write_overview(search, importance)
        if winner is None:
            raise runner.RunError(f"No trial finished. For the causes: runner status {os.path.relpath(search.dir)}")
        summary = publish(search, winner, confirm(search, sweep, winner))
        return f"{summary}\n  trials  {', '.join(written)} in {os.path.relpath(search.dir)}"


def _budget(settings: TuneSettings) -> str:
    trials = f"{settings.trials:,} trials"
    if settings.timeout is None:
        return trials
    time = str(datetime.timedelta(seconds=round(settings.timeout.amount)))
    return f"for {time}" if settings.trials == MOST_TRIALS else f"{trials} or for {time}"


def _check_axes(space: provisional.Space) -> None:
    if not space.axes:
        raise InputError(f"There is nothing to search. Give intervals or choices, such as:\nrunner tune {_EXAMPLE}")
    for axis in space.axes:
        if axis.key in _UNSEARCHABLE:
            raise InputError(f"{axis.key} cannot be searched. To score each trial on N seeds, give tune.seeds=N")
