"""Progress: a live bar in a terminal or a notebook, plain lines elsewhere, and a closing summary."""

import contextlib
import datetime
import math
import shlex
import statistics
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

import runner
from runner import Interval, provisional, setting

_BLOCKS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 40
_BAR_WIDTH = 20
_REDRAW_SECONDS = 0.2


class Progress:
    """Shows the return, the steps a second and the time left, and sums the run up when it ends."""

    @dataclass
    class Settings:
        every: Interval = setting("10s", "How often a line is written when standard error is no terminal.")

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.bar: Bar | None = None
        self.cell = provisional.CellDisplay() if provisional.in_notebook() else None
        self.shown = 0.0
        self.start = (0.0, 0, 0.0)

    @runner.hookimpl
    def on_train_begin(self, run: runner.RunView) -> None:
        config = run.config
        preset = "" if config.preset == "none" else f", with the tuned preset {config.preset}"
        is_trained = run.stage == "train" and run.progress >= 1
        verb = "Scoring" if is_trained else f"Resuming at {run.place}:" if run.step else "Training"
        env = config.part("env")
        task = getattr(env.settings, "id", env.name) if env.name == env.part else env.name
        task = task if env.cls.simulates else "recorded games"
        agents = ", then ".join(it.part("agent").name for it in config.every_stage)
        runner.tell(f"{verb} {agents} on {task}, seed {config.seed}{preset}")
        self._start_stage(run)
        if run.stage != "train" and not config.stages:
            runner.tell(f"The first stage is {run.stage}. The agent trains after it.")
        if sys.stderr is not None and sys.stderr.isatty():
            columns = (
                TextColumn("{task.description}"),
                BarColumn(_BAR_WIDTH),
                TaskProgressColumn(),
                TextColumn("{task.fields[facts]}"),
            )
            self.bar = Bar(
                *columns,
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            )
            if run.has_shell:
                runner.tell("Press Enter to pause and open a shell, or Ctrl-C to save and exit.")
            self.task = self.bar.add_task(run.stage, total=1, facts="")
            self.bar.start()

    @runner.hookimpl
    def on_boundary(self, run: runner.RunView, evaluation: runner.Evaluation | None) -> None:
        if run.stage != self.stage:
            self._start_stage(run)
        if evaluation is not None and evaluation.mean is not None:
            self.evaluated = f"  eval {evaluation.mean:.4g}" + (
                f" ({evaluation.capped} cut short)" if evaluation.capped else ""
            )
        now = time.monotonic()
        if not (now - self.shown >= _REDRAW_SECONDS if self.bar or self.cell else self.cadence.due(run.counters)):
            return
        self.shown = now
        started, step, progress = self.start
        rate = (run.step - step) / max(now - started, 1e-9)
        made = run.progress - progress
        left = f"  {_clock((1 - run.progress) * (now - started) / made)} left" if made > 0 else ""
        score = "" if run.recent_return is None else f"  return {run.recent_return:.4g}"
        facts = f"step {run.step:,}{score}{self.evaluated}  {rate:,.0f} steps/s{left}"
        if self.cell is not None:
            bar = ("█" * round(_BAR_WIDTH * run.progress)).ljust(_BAR_WIDTH, "░")
            self.cell.show(f"{run.stage} {bar} {run.progress:4.0%}  {facts}")
        elif self.bar is None:
            runner.tell(f"{run.stage} {run.progress:4.0%}  {facts}")
        else:
            with contextlib.suppress(OSError):
                self.bar.update(self.task, description=run.stage, completed=run.progress, facts=facts, refresh=True)

    @runner.hookimpl
    def on_pause(self, run: runner.RunView) -> None:
        if self.bar is not None:
            with contextlib.suppress(OSError):
                self.bar.stop()
        runner.tell(f"Paused and saved at {run.place}.")

    @runner.hookimpl
    def on_resume(self, run: runner.RunView) -> None:
        runner.tell(f"Going on from {run.place}.")
        self._start_stage(run)
        if self.bar is not None:
            with contextlib.suppress(OSError):
                self.bar.start()

    @runner.hookimpl
    def on_train_end(self, run: runner.RunView, outcome: runner.Outcome) -> None:
        if self.bar is not None:
            with contextlib.suppress(OSError):
                self.bar.stop()
        record = run.folder.record
        earlier = record["notes"].get("stages", [])
        seconds = record["seconds"]["train"] - (earlier[-1]["seconds"] if earlier else 0)
        speed = f" in {_clock(seconds)}, {record['steps'] / seconds:,.0f} a second" if seconds else ""
        cause = f" by {record.get('stopped_by') or 'a signal'}" if outcome.status == "stopped" else ""
        done = f"{record['steps']:,} steps{speed}" if run.stage == "train" else f"at {run.place}"
        done = "scored without training" if outcome.status == "finished" and not record["steps"] else done
        lines = [f"{outcome.status.capitalize()}{cause}: {done}"]
        if outcome.status == "finished" and not run.config.part("env").cls.simulates:
            lines.append("  return  none, as there is no env. To score the policy: runner eval FOLDER env=NAME")
        if outcome.status == "finished" and run.evaluation is not None and (returns := run.evaluation.returns):
            score = f"{run.evaluation.mean:.4g} ± {statistics.pstdev(returns):.3g}"
            cut = f" ({run.evaluation.capped} cut short)" if run.evaluation.capped else ""
            lines.append(f"  return  {score} over {len(returns)} evaluation episodes{cut}")
            lines += _details(run.evaluation)
        for stage in earlier:
            score = "" if stage["return"] is None else f", to a return of {stage['return']:.4g}"
            lines.append(f"  after   {stage['name']}: {stage['steps']:,} steps{score}")
        rows = (row for row, _ in run.folder.metrics() if row.get("stage", "train") == run.stage)
        if curve := sparkline(rows, record["steps"]):
            lines.append(f"  curve   {curve}")
        shown = provisional.shown_path(run.dir)
        lines.append(f"  folder  {shown}")
        if written := [name for name in ("predictions.json", "figures") if (run.dir / name).exists()]:
            lines.append(f"  see     {' and '.join(written)}, in that folder")
        if outcome.status != "finished":
            same = f"run the same {'cell' if self.cell else 'command'}" + " without fresh=true" * run.config.fresh
            # With ${now:...} the same command names another folder or another run.
            timed = any(word.startswith("--now=") for word in run.config.arguments)
            lines.append(f"  resume  {f'runner resume {shlex.quote(shown)}' if timed else same}")
        if self.cell is None:
            runner.tell("\n".join(lines))
        else:
            self.cell.show(provisional.redact("\n".join(lines)))

    def _start_stage(self, run: runner.RunView) -> None:
        self.stage, self.evaluated, self.shown = run.stage, "", time.monotonic()
        self.start = (self.shown, run.step, run.progress)
        self.cadence = runner.Cadence(self.settings.every, run.counters)


def _details(evaluation: runner.Evaluation) -> list[str]:
    lines = [f"  lesson  {evaluation.lesson}"] if evaluation.lesson else []
    if len(evaluation.behaviours) > 1:
        lines.append("  each    " + ", ".join(f"{name} {it.mean:.4g}" for name, it in evaluation.behaviours.items()))
    if scores := [f"{key} {value:.4g}" for key, value in evaluation.metrics.items() if "/" not in key]:
        lines.append(f"  scores  {', '.join(scores)}")
    return lines


def sparkline(rows: Iterable[dict[str, float]], steps: int) -> str:
    """The mean training return in each slice of the run, with the first and the last as numbers."""
    slices: dict[int, list[float]] = {}
    for row in rows:
        if (value := row.get("episode/return")) is not None:
            total = slices.setdefault(math.ceil(_CURVE_WIDTH * row["step"] / max(steps, 1)), [0.0, 0])
            weight = provisional.weight_of(row, "episode/return")
            total[:] = total[0] + weight * value, total[1] + weight
    means = [total / count for _, (total, count) in sorted(slices.items())]
    if not means:
        return ""
    low, span = min(means), max(means) - min(means) or 1
    return f"{means[0]:.4g} {''.join(_BLOCKS[round(7 * (mean - low) / span)] for mean in means)} {means[-1]:.4g}"


def _clock(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(datetime.timedelta(seconds=round(min(seconds, 1e9))))
