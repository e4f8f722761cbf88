"""The report's tables, and the data of its figures."""

import dataclasses

import numpy as np

from .comparison import Comparison
from .curves import seed_curves
from .estimates import Estimate
from .forms import Cell, Table, shown

#: Columns that a table has only if some row needs them.
_FAILED, _CUT = "failed runs", "episodes cut short"
#: With more tasks than this, and fewer groups, `results` has a row for each task.
_MOST_COLUMNS = 6
_AXES = {"curves-steps": "steps", "curves-time": "seconds"}


def make_tables(comparison: Comparison) -> dict[str, Table]:
    """By the name of their files. One that would be empty is left out."""
    summary, scores, pairs = [], [], []
    metrics = _other_metrics(comparison)
    order = {group: at for at, group in enumerate(comparison.listed)}
    for group, estimate in sorted(comparison.overall.items(), key=lambda pair: order[pair[0]]):
        runs = sum(map(len, comparison.pooled(group)))
        failed = sum(comparison.failures[it, group] for it in comparison.shared)
        flaws = (failed, comparison.capped(group, comparison.shared))
        presets = ", ".join(comparison.presets(group)) or "none"
        summary.append((group, len(comparison.shared), runs, estimate, presets, *flaws))
    for task, group in sorted(comparison.cells, key=lambda it: (comparison.tasks.index(it[0]), order[it[1]])):
        entries, returns = comparison.cells[task, group], comparison.returns(task, group)
        spread = float(returns.std(ddof=1)) if len(returns) > 1 else None
        steps, seconds = np.median([(it.record["steps"], it.record["seconds"]["train"]) for it in entries], 0)
        finals = (comparison.finals(task, group, metric) for metric in metrics.values())
        means = [float(np.mean(it)) if it else None for it in finals]
        numbers = (comparison.by_task[task, group], float(returns.mean()), spread, *means, int(steps), float(seconds))
        flaws = (comparison.failures[task, group], comparison.capped(group, [task]))
        scores.append((task, group, len(entries), *numbers, ", ".join(sorted({it.preset for it in entries})), *flaws))
    for pair in comparison.pairs:
        capped = comparison.capped(pair.first, pair.tasks) + comparison.capped(pair.second, pair.tasks)
        pairs.append((pair.first, pair.second, len(pair.tasks), pair.chance, pair.verdict, capped))
    measures = (f"IQM {(measure := comparison.measure)}", "mean", "s.d.", *metrics)
    tables = {
        "results": _results(comparison),
        "summary": Table(("group", "tasks", "runs", f"IQM {comparison.unit}", "presets", _FAILED, _CUT), summary),
        "scores": Table(
            ("task", "group", "seeds", *measures, "steps", "seconds", "preset", _FAILED, _CUT),
            scores,
        ),
        "improvement": Table(("A", "B", "tasks", "P(A beats B)", "verdict", _CUT), pairs),
        "best": Table(
            ("task", "group", measure, "best run", _CUT),
            [(it.task, it.group, it.score, it.path, it.capped) for it in map(comparison.best, comparison.tasks)],
        ),
        "normalisation": Table(
            ("task", f"{measure} at 0", f"{measure} at 1", "taken from"),
            [(task, *scale) for task, scale in comparison.scales.items()],
        ),
        "settings": differing_settings(comparison),
        "runs": Table(
            ("task", "group", "seed", "state", measure, "steps", "folder", _CUT),
            [
                (it.task, it.group, it.seed, it.role or it.state, it.score, it.record["steps"], it.path, it.capped)
                for it in sorted(comparison.every, key=lambda it: (it.task, it.group, it.seed))
            ],
        ),
    }
    return {name: _without_idle_columns(table) for name, table in tables.items() if table.rows}


def _other_metrics(comparison: Comparison) -> dict[str, str]:
    """By the header of its column: what the final evaluations have besides the score."""
    wanted = (
        it for it in ("final/return", "final/success", comparison.metric) if it.partition("/")[2] != comparison.measure
    )
    known = (it for it in wanted if any(comparison.finals(*cell, it) for cell in comparison.cells))
    return {f"mean {it.partition('/')[2]}": it for it in known}


def _without_idle_columns(table: Table) -> Table:
    idle = [
        at for at, it in enumerate(table.headers) if it in (_FAILED, _CUT) and all(row[at] == 0 for row in table.rows)
    ]
    headers, *rows = ([it for at, it in enumerate(row) if at not in idle] for row in (table.headers, *table.rows))
    return dataclasses.replace(table, headers=list(map(str, headers)), rows=rows)


def figure_data(comparison: Comparison) -> dict[str, Table]:
    """By the name of their files. One that would be empty is left out."""
    tables = {name: curve_data(comparison, axis) for name, axis in _AXES.items()}
    tables["curves-seeds"] = seed_data(comparison)
    if comparison.overall:
        thresholds, profiles = comparison.profiles()
        rows = [
            (group, x, Estimate(*point))
            for group, it in profiles.items()
            for x, point in zip(thresholds.tolist(), it.T.tolist(), strict=True)
        ]
        tables["profiles"] = Table(("group", comparison.unit, "share"), rows)
    return {name: table for name, table in tables.items() if table.rows}


def curve_data(comparison: Comparison, axis: str) -> Table:
    """What the curves' figure draws. A level line is one row, without a place on the axis."""
    rows: list[tuple[Cell, ...]] = []
    for task in comparison.panels:
        bands, levels = comparison.panel(task, axis)
        for group, it in bands.items():
            points = np.array([*it[:4], (~np.isnan(it.seeds)).sum(0)]).T.tolist()
            rows += [
                (task, group, x, Estimate(*values), int(seeds), comparison.shading) for x, *values, seeds in points
            ]
        for group, level in levels.items():
            rows.append((task, group, None, Estimate(level, np.nan, np.nan), len(comparison.cells[task, group]), ""))
    return Table(("task", "group", axis, comparison.metric, "seeds", "band"), rows)


def seed_data(comparison: Comparison) -> Table:
    """Each run's own curve by steps, also of the groups that are not drawn."""
    rows: list[tuple[Cell, ...]] = []
    for cell in comparison.plotted:
        if curves := comparison.curves(*cell):
            points, table = seed_curves(list(curves.values()), "steps", comparison.rules.options.smooth)
            for seed, values in zip(curves, table.tolist(), strict=True):
                rows += [(*cell, seed, *point) for point in zip(points.tolist(), values, strict=True)]
    return Table(("task", "group", "seed", "steps", comparison.metric), rows)


def differing_settings(comparison: Comparison) -> Table:
    """A row for each setting that decides the weights, and differs between the groups on some task."""
    rows: list[tuple[Cell, ...]] = []
    groups = [it for it in comparison.drawn if not comparison.is_baseline(it)]
    for task in comparison.panels:
        runs = {group: comparison.plotted.get((task, group), []) for group in groups}
        learners = [it for same in runs.values() for it in same]
        keys = {key for it in learners for key in (*it.record["identity"]["settings"], "agent.name", "updater.name")}
        for key in sorted(it for it in keys - {"seed"} if not it.endswith(".part")):
            if len({it.shown(key) for it in learners} - {None}) > 1:
                values = ({it.shown(key) for it in same} - {None} for same in runs.values())
                rows.append(
                    (task, key.removesuffix(".name"), *(", ".join(sorted(map(str, it))) or "–" for it in values))
                )
    return Table(("task", "setting", *groups), rows)


def _results(comparison: Comparison) -> Table:
    """Methods by tasks. Bold marks the best, and any that is the same as far as its digits show."""
    groups = [it for it in comparison.listed if it in comparison.groups]
    columns = [
        (task, comparison.sign, [comparison.by_task.get((task, it)) for it in groups]) for task in comparison.tasks
    ]
    caption = f"The IQM of the final {comparison.measure} over seeds, with its 95% interval. The best is in bold."
    if len(comparison.shared) > 1:
        whole = len(comparison.shared) == len(comparison.tasks)
        name = "All" if whole else f"{len(comparison.shared)} shared"
        columns.append((name, 1, [comparison.overall[it] for it in groups]))
        caption += f" {name}: the IQM of the normalised scores."
    bold = []
    for column, (_, sign, cells) in enumerate(columns):
        best = shown(sign * max(sign * it.value for it in cells if it))
        bold += [(row, column) for row, it in enumerate(cells) if it and shown(it.value) == best and len(groups) > 1]
    names, narrow = [name for name, _, _ in columns], comparison.rules.inches < 5
    if len(columns) > max(_MOST_COLUMNS, len(groups)):
        rows = [(name, *cells) for name, _, cells in columns]
        return Table(("Task", *groups), rows, [(column, row + 1) for row, column in bold], caption, narrow)
    rows = list(zip(groups, *(cells for _, _, cells in columns), strict=True))
    return Table(("Method", *names), rows, [(row, column + 1) for row, column in bold], caption, narrow)
