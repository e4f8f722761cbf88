"""The best score of a search is partly luck, so the winner is scored again on new seeds, and then written down."""

import functools
import hashlib
import itertools
import json
import os
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runner
from runner import Job, provisional

from . import rungs
from .search import HaltedError, Search, Values, Winner, describe, words_of
from .stored import selection_seeds

_OF_THE_SEARCH = ("root", "study", "run_dir", "fresh", "stop_after")
#: What a preset may set, besides the keys that were searched.
_OF_LEARNING = ("encoder", "exploration", "reward", "aux", "replay", "trainer", "behaviours")
_PRESET = "conf/preset/tuned.yaml"
_CHECKSUM = b"# Checksum: "


def rung_job(first: Job, folder: Path, number: int, values: Values, parent: str | None) -> Job:
    """One rung of a chain of runs. Its folder is named after what it is, so a resumed search finds it again."""
    digest = hashlib.sha256(json.dumps([values, parent], sort_keys=True).encode()).hexdigest()[:6]
    origin = {"continue_from": parent, "init_from": None} if parent else {}
    return first.changed({**values, **origin, "run_dir": str(folder / f"rung-{number}-{digest}")})


def confirm(search: Search, sweep: provisional.Sweep, winner: Winner) -> list[Job]:
    """The winner's finished run on each new seed. A population's winner is trained again through its schedule."""
    runner.tell(f"Scoring {winner.name} again, on seeds that the search has not used")
    jobs = firsts = search.jobs("winner", winner.schedule[0][1], search.new_seeds)
    for number, (share, sampled) in enumerate(winner.schedule, 1):
        values = search.settings_at(sampled)
        if len(winner.schedule) > 1:
            jobs = [
                job
                if number > 1 and job.folder.state == "finished"
                else rung_job(
                    first, search.dir / f"winner-{seed}", number, values, str(job.dir) if number > 1 else None
                )
                for first, job, seed in zip(firsts, jobs, search.new_seeds, strict=True)
            ]
        _train(sweep, jobs, share, winner)
    return jobs


def publish(search: Search, winner: Winner, confirmed: Sequence[Job]) -> str:
    """Write `best.yaml`, the preset and the result in `search.json`, and return the closing summary."""
    seeds, objective = search.new_seeds, search.objective
    scores = [objective.final(job.folder) for job in confirmed]
    schedule = [(share, search.settings_at(it)) for share, it in winner.schedule]
    spread = f", s.d. {statistics.stdev(scores):.3g}," if len(scores) > 1 else ""
    on = f"the new seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"the new seed {seeds[0]}"
    values = [f"  until {share:4.0%}  {describe(it)}" for share, it in schedule]
    lines = [
        f"Best: {winner.name}" + (f"  {describe(schedule[0][1])}" if len(values) == 1 else ""),
        *(values if len(values) > 1 else ()),
        f"  {objective.name:6}  {statistics.fmean(scores):.4g}{rungs.cuts(confirmed)}{spread} on {on}",
        f"  chosen  for {winner.score:.4g}{rungs.cuts(winner.jobs)} in the search, which is partly luck",
    ]
    config = {key: value for key, value in winner.jobs[0].folder.config.items() if key not in _OF_THE_SEARCH}
    config["selection_seeds"] = sorted({*config.get("selection_seeds", ()), *selection_seeds(search.fingerprint)})
    heading = "".join(f"# {line}\n" for line in lines)
    file = _write_best(search.dir / "best.yaml", heading + provisional.as_yaml(config))
    places = [f"  train   runner {shlex.quote(os.path.relpath(file))}"]
    # A population's winner is a chain of runs, which no preset can hold.
    if len(schedule) == 1:
        preset = provisional.as_yaml(_preset(search, schedule[0][1], config))
        places.append(f"  preset  {os.path.relpath(_write_best(search.dir / _PRESET, heading + preset))}")
    search.record(
        winner={
            "name": winner.name,
            "score": winner.score,
            "runs": [str(job.dir.relative_to(search.dir)) for job in winner.jobs],
            "schedule": [{"until": share, "values": it} for share, it in schedule],
            "new_seeds": list(seeds),
            "metric": objective.metric,
            "new_scores": scores,
            "new_returns": [job.folder.record["eval"]["mean"] for job in confirmed],
            "new_capped": rungs.capped(confirmed),
        }
    )
    return "\n".join([*lines, *places])


def _preset(search: Search, values: Values, config: Values) -> dict[str, Any]:
    """What was searched, and what the user or the preset that it replaces had said of how to learn."""
    stated, plain = search.space.stated(*words_of(values)), provisional.flatten(config)
    searched = [it.lstrip("+") for it in values]
    own = [it for it in stated if it.startswith(("agent.", "updater.", "env.copies", "env.frame_stack"))]
    keys = [it for it in (*own, *searched) if it not in ("agent", "agent.name", "env")]
    keys += ["updater.name", "steps", "episodes", "selection_seeds"]
    keys += [it for it in _OF_LEARNING if any(key.partition(".")[0] == it for key in (*stated, *searched))]
    preset: dict[str, Any] = {}
    for key, value in plain.items():
        if any(f"{key}.".startswith(f"{it}.") for it in keys) and (value is not None or "." in key):
            *branches, leaf = key.split(".")
            functools.reduce(lambda tree, name: tree.setdefault(name, {}), branches, preset)[leaf] = value
    return preset


def _write_best(wanted: Path, text: str) -> Path:
    """The last line is a checksum. A file that fails it is the user's, and the next free name is taken."""
    file = wanted
    file.parent.mkdir(parents=True, exist_ok=True)
    found, earlier = file.read_bytes() if file.is_file() else b"", wanted.with_stem(f"{wanted.stem}-earlier")
    if found.startswith(b"# Best: ") and _CHECKSUM not in found and not earlier.exists():
        # It was written before there were checksums, and may have been edited since.
        runner.tell(f"The earlier {file.name} is kept as {os.path.relpath(file.rename(earlier))}", "note")
    for number in itertools.count(2):
        if not os.path.lexists(file) or (file.is_file() and _is_sealed(file.read_bytes())):
            break
        runner.tell(f"{os.path.relpath(file)} is not as a search wrote it, so it is left alone.", "note")
        file = wanted.with_stem(f"{wanted.stem}-{number}")
    with provisional.replacing(file) as partial:
        partial.write_bytes(_sealed(text.encode()))
    return file


def _sealed(body: bytes) -> bytes:
    return body + _CHECKSUM + hashlib.sha256(body).hexdigest()[:16].encode() + b"\n"


def _is_sealed(contents: bytes) -> bool:
    return contents == _sealed(contents.rpartition(_CHECKSUM)[0])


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
