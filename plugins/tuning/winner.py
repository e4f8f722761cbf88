"""The best score of a search is partly luck, so the winner is scored again on new seeds, and then written down."""

import hashlib
import json
import os
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path

import yaml

import runner
from runner import Job, provisional

from . import rungs
from .search import HaltedError, Search, Values, Winner, describe

_OF_THE_SEARCH = ("root", "study", "run_dir", "fresh", "stop_after")


def leg(first: Job, folder: Path, number: int, values: Values, parent: str | None) -> Job:
    """One rung of a chain of runs. Its folder is named after what it is, so a resumed search finds it again."""
    digest = hashlib.sha256(json.dumps([values, parent], sort_keys=True).encode()).hexdigest()[:6]
    origin = {"continue_from": parent, "init_from": None} if parent else {}
    return first.changed({**values, **origin, "run_dir": str(folder / f"rung-{number}-{digest}")})


def confirm(search: Search, sweep: provisional.Sweep, winner: Winner) -> list[float]:
    """The winner's final return on each new seed. A population's winner is trained again through its schedule."""
    runner.tell(f"Scoring {winner.name} again, on seeds that the search has not used")
    jobs = firsts = search.jobs("winner", winner.schedule[0][1], search.new_seeds)
    for number, (share, values) in enumerate(winner.schedule, 1):
        if len(winner.schedule) > 1:
            jobs = [
                job
                if number > 1 and job.folder.state == "finished"
                else leg(first, search.dir / f"winner-{seed}", number, values, str(job.dir) if number > 1 else None)
                for first, job, seed in zip(firsts, jobs, search.new_seeds, strict=True)
            ]
        _train(sweep, jobs, share, winner)
    return [rungs.final_return(job.folder) for job in jobs]


def publish(search: Search, winner: Winner, returns: Sequence[float]) -> str:
    """Write `best.yaml` and the result in `search.json`, and return the closing summary."""
    seeds, file = search.new_seeds, search.dir / "best.yaml"
    spread = f" ± {statistics.stdev(returns):.3g}" if len(returns) > 1 else ""
    on = f"the new seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"the new seed {seeds[0]}"
    values = [f"  until {share:4.0%}  {describe(it)}" for share, it in winner.schedule]
    lines = [
        f"Best: {winner.name}" + (f"  {describe(winner.schedule[0][1])}" if len(values) == 1 else ""),
        *(values if len(values) > 1 else ()),
        f"  return  {statistics.fmean(returns):.4g}{spread} on {on} ({winner.score:.4g} in the search)",
    ]
    config = {key: value for key, value in winner.jobs[0].folder.config.items() if key not in _OF_THE_SEARCH}
    text = "".join(f"# {line}\n" for line in lines) + yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    file.write_text(text, encoding="utf-8")
    search.record(
        winner={
            "name": winner.name,
            "score": winner.score,
            "runs": [str(job.dir.relative_to(search.dir)) for job in winner.jobs],
            "schedule": [{"until": share, "values": it} for share, it in winner.schedule],
            "new_seeds": list(seeds),
            "new_returns": list(returns),
        }
    )
    return "\n".join([*lines, f"  train   runner {shlex.quote(os.path.relpath(file))}"])


def _train(sweep: provisional.Sweep, jobs: Sequence[Job], share: float, winner: Winner) -> None:
    while launches := [launch for job in jobs if (launch := rungs.next_launch(job, share))]:
        sweep.add(launches)
        endings = []
        while sweep.pending:
            endings += sweep.wait()
            if sweep.stopped or any(map(rungs.stopped_from_outside, endings)):
                raise HaltedError
        for ending in endings:
            if ending.status == "failed":
                raise runner.RunError(
                    f"The winner, {winner.name}, failed on a new seed: {ending.error}\n"
                    f"See {os.path.relpath(ending.dir)}. Run the command again to retry."
                )
