"""What `runner report` finds for some runs, as plain values. This runs in a worker."""

from pathlib import Path
from typing import Any

import runner
from runner import InputError
from runner_plugins.apps.report import figures, styles, tables
from runner_plugins.apps.report.comparison import Comparison
from runner_plugins.apps.report.reading import Reader
from runner_plugins.apps.report.rules import read_rules

from .root import Root

_TABLES = ("results", "improvement", "settings")
_FIGURES = {"steps": "curves-steps", "seconds": "curves-time"}


class Comparing:
    """`asked` has the `root`, the names of the `runs`, the `axis`, and the report's `options`."""

    def __init__(self) -> None:
        self.reader = Reader()

    def ready(self) -> None:
        """Returns once the worker has imported the report."""

    def show(self, asked: dict[str, Any]) -> dict[str, Any]:
        comparison, warnings = self._compare(asked)
        made = tables.make_tables(comparison) if comparison.counted else {}
        made["settings"] = tables.differing_settings(comparison)
        panels = {task: _lines(comparison, task, asked["axis"]) for task in comparison.panels}
        return {
            "metric": comparison.metric,
            "metrics": comparison.metrics(),
            "panels": {task: lines for task, lines in panels.items() if lines},
            "tables": {name: made[name].html() for name in _TABLES if name in made and made[name].rows},
            "shading": comparison.shading,
            "undrawn": len(comparison.undrawn),
            "warnings": warnings,
        }

    def download(self, asked: dict[str, Any], what: str) -> tuple[bytes, str]:
        """The contents and the name of a file: `pdf`, `png`, `csv`, `seeds` or `tex`."""
        (comparison, _), name = self._compare(asked), _FIGURES[asked["axis"]]
        if what == "tex":
            if not comparison.counted:
                raise InputError("No run has finished yet, so there are no scores.")
            return tables.make_tables(comparison)["results"].latex().encode(), "results.tex"
        if not (data := tables.curve_data(comparison, asked["axis"])).rows:
            raise InputError("There is no curve yet.")
        if what == "seeds":
            return tables.seed_data(comparison).csv().encode(), "curves-seeds.csv"
        content = data.csv().encode() if what == "csv" else figures.figure_file(comparison, name, what)
        return content or b"", f"{name}.{what}"

    def _compare(self, asked: dict[str, Any]) -> tuple[Comparison, list[str]]:
        root, runs, refused = Root(Path(asked["root"])), list[runner.RunFolder](), []
        for name in asked["runs"]:
            try:
                runs.append(root.run(name))
            except (InputError, OSError) as error:
                refused.append(str(error))
        comparison, warnings = self.reader.compare(runs, read_rules(None, asked["options"]), live=True)
        return comparison, refused + warnings


def _lines(comparison: Comparison, task: str, axis: str) -> list[dict[str, Any]]:
    (bands, levels), lines = comparison.panel(task, axis), []
    ends = [0, max((float(it.x[-1]) for it in bands.values()), default=1)]
    for group, style in styles.styles(comparison).items():
        line = {"name": styles.curve_name(comparison, group), **style._asdict()}
        if group in levels:
            lines.append(line | {"x": ends, "centre": [levels[group]] * 2})
        elif group in bands:
            lines.append(line | {key: it.tolist() for key, it in bands[group]._asdict().items() if key != "seeds"})
    return lines
