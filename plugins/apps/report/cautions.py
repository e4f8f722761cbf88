"""What a reader should know before trusting a comparison."""

from collections.abc import Callable, Iterable, Iterator

from .comparison import MOST_PAIRED, Comparison
from .entries import Entry, grouped
from .estimates import ENOUGH_SEEDS, FEWEST_SEEDS
from .names import LEFT_OUT, ONE_PARENT
from .searches import SELECTION


def cautions(comparison: Comparison) -> list[str]:
    checks = [_stale_scores, _selection, _left_out, _cut_short, _few_seeds, _related_seeds, _unequal_conditions]
    checks += [_split_labels, _training_curves, _no_curves, _mixed_code, _too_many]
    return [text for check in checks for text in check(comparison)]


def _stale_scores(comparison: Comparison) -> Iterator[str]:
    if stale := [entry for entry in comparison.counted if entry.record.get("scored_from") == ""]:
        yield f"These scores may not be the task's own. Run their commands again to renew them: {_seeds(stale)}."


def _left_out(comparison: Comparison) -> Iterator[str]:
    if unwanted := [entry for entry in comparison.every if entry.role == LEFT_OUT]:
        yield f"Left out by the rules: {_listed(grouped(unwanted, lambda it: f'{it.group} on {it.task}'))}."
    unscored = [entry for entry in comparison.entries if entry.score is None]
    for state, entries in grouped(unscored, lambda it: it.state).items():
        bias = (
            " Intervals and verdicts also allow for their having the worst score."
            if state in ("failed", "dead")
            else ""
        )
        what = f"finished without any {comparison.measure}" if state == "finished" else state
        yield f"Seeds that are {what}, and so left out{' of the scores' * comparison.live}: {_seeds(entries)}.{bias}"
    cells = grouped(comparison.entries, lambda it: (it.task, it.group))
    missing = []
    for task, entries in grouped((it for it in comparison.entries if not it.is_baseline), lambda it: it.task).items():
        expected = {entry.seed for entry in entries}
        seeds = {group: {it.seed for it in cells[task, group]} for group in sorted({it.group for it in entries})}
        most = max(map(len, seeds.values()))
        for group, own in seeds.items():
            if len(own) < most and (absent := expected - own):
                missing.append(f"{group} on {task} (seed {_listed(map(str, sorted(absent)), ', ')})")
    if missing:
        yield f"Missing seeds, which other groups have: {_listed(missing)}."
    if comparison.repeated:
        yield f"Seeds that were run twice, and count once: {_seeds(comparison.repeated)}."


def _selection(comparison: Comparison) -> Iterator[str]:
    if chosen := [entry for entry in comparison.every if entry.role == SELECTION]:
        seeds = _listed(map(str, sorted({entry.seed for entry in chosen})), ", ")
        yield (
            f"Left out: {len(chosen):,} run{'s' * (len(chosen) > 1)} on the seeds that a search chose its winner on "
            f"({seeds}). Only other seeds are evidence for the winner."
        )


def _cut_short(comparison: Comparison) -> Iterator[str]:
    if cut := [entry for entry in comparison.counted if entry.capped]:
        yield f"Evaluation episodes were cut short, so these scores hold only the return up to the cut: {_seeds(cut)}."


def _few_seeds(comparison: Comparison) -> Iterator[str]:
    counts = {len(cell) for cell in comparison.cells.values()}
    fewest, who = min(counts, default=ENOUGH_SEEDS), "Some groups have" if len(counts) > 1 else "Each group has"
    if fewest < FEWEST_SEEDS:
        yield f"{who} only {fewest} seed{'s' * (fewest > 1)} on a task. An interval for one task takes {FEWEST_SEEDS}."
    elif fewest < ENOUGH_SEEDS:
        yield (
            f"{who} only {fewest} seeds on a task. So few can all miss a common outcome, such as a failure to learn, "
            f"and the IQM's interval is widened for that. From {ENOUGH_SEEDS} seeds it is not."
        )


def _related_seeds(comparison: Comparison) -> Iterator[str]:
    alike = grouped(
        (it for it in comparison.counted if not it.is_baseline),
        lambda it: (it.task, it.group, it.record["weights_sha256"]),
    )
    if duplicates := [it for (*_, weights), same in alike.items() if weights and same[1:] for it in same]:
        yield f"Seeds that end with the same weights, and so differ only in their evaluation: {_seeds(duplicates)}."
    cells = [it for it in comparison.cells.values() if it[1:] and it[0].label and ONE_PARENT not in it[0].group]
    if children := [it for same in cells if same[0].parent and len({it.parent for it in same}) == 1 for it in same]:
        yield f"Seeds that start from one saved policy, and so stand for that one alone: {_seeds(children)}."


def _unequal_conditions(comparison: Comparison) -> Iterator[str]:
    aspects: dict[str, Callable[[Entry], str]] = {
        "Unequal budgets": lambda it: it.budget,
        "Unequal tuning": lambda it: (
            "a search" if it.searched else "no preset" if it.preset == "none" else "a tuned preset"
        ),
        "Different evaluations": _evaluation,
    }
    for title, aspect in aspects.items():
        concerned = (it for it in comparison.counted if aspect is _evaluation or not it.is_baseline)
        for task, entries in grouped(concerned, lambda it: it.task).items():
            if len(kinds := grouped(entries, aspect)) > 1:
                yield f"{title} on {task}: {_who_has(kinds)}."
    if apart := [task for task in comparison.tasks if task not in comparison.shared]:
        result = "those are left out of the pooled scores" if comparison.shared else "no scores are pooled"
        yield f"Not every group has finished runs on {_listed(apart, ', ')}, so {result}."


def _split_labels(comparison: Comparison) -> Iterator[str]:
    for label, same in grouped((it for it in comparison.entries if it.label), lambda it: it.label).items():
        if len(groups := sorted({it.group for it in same})) > 1:
            yield f"The runs named {label} differ on one task, so they are {len(groups)} groups: {_listed(groups)}."


def _no_curves(comparison: Comparison) -> Iterator[str]:
    drawn = [cell for cell in comparison.cells if comparison.level(*cell) is None]
    if blank := [it for cell in drawn for it in comparison.cells[cell] if it.seed not in comparison.curves(*cell)]:
        yield f"Seeds that have no {comparison.metric}, and so no curve: {_seeds(blank)}."


def _training_curves(comparison: Comparison) -> Iterator[str]:
    if groups := comparison.drawn_from_another_env:
        yield (
            f"The curves of {_listed(groups)} show the training env, and scores and level lines the evaluation env. "
            f"To draw all on the evaluation env: --metric eval/{comparison.metric.removeprefix('episode/')}"
        )


def _mixed_code(comparison: Comparison) -> Iterator[str]:
    versions: dict[str, set[str]] = {}
    for entry in comparison.counted:
        record, git = entry.record, entry.record.get("git") or {}
        found = [pair for launch in (record, *record["resumes"]) for pair in launch.get("versions", {}).items()]
        found += [(file, digest[:6]) for file, digest in record["identity"]["code"].items()]
        found += [("the git commit", git["commit"][:8] + " with changes" * git["dirty"])] if git else []
        for name, version in found:
            versions.setdefault(name, set()).add(version)
    if mixed := [f"{name} ({_listed(sorted(seen), ', ')})" for name, seen in versions.items() if len(seen) > 1]:
        yield f"Mixed code. The runs differ in {_listed(mixed)}."
    machines = {(it.record.get("hardware") or {}).get("cpu") or "unknown" for it in comparison.counted}
    if len(machines) > 1:
        yield f"The runs used different processors, so their times do not compare: {_listed(sorted(machines))}."


def _too_many(comparison: Comparison) -> Iterator[str]:
    count = len(comparison.groups)
    if count > MOST_PAIRED:
        yield f"Only the first of the {count} groups is compared with the others, with a correction for all pairs."
    if hidden := comparison.undrawn:
        yield f"Not drawn, as there are too many groups: {_listed(hidden)}. The tables have them."


def _evaluation(entry: Entry) -> str:
    scoring = entry.record.get("scored_with") or {}
    return (
        f"{len(entry.record['eval'].get('returns', ()))} {'exploring' if scoring.get('explore') else 'greedy'} episodes"
    )


def _who_has(kinds: dict[str, list[Entry]]) -> str:
    return _listed(f"{kind} for {_listed(sorted({it.group for it in same}), ', ')}" for kind, same in kinds.items())


def _seeds(entries: Iterable[Entry]) -> str:
    cells = grouped(entries, lambda it: f"{it.group} on {it.task}")
    return _listed(f"{name} (seed {_listed((str(it.seed) for it in same), ', ')})" for name, same in cells.items())


def _listed(items: Iterable[str], between: str = "; ", most: int = 12) -> str:
    every = list(items)
    return between.join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")
