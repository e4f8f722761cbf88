"""Score a run, a checkpoint or a policy file. Nothing is learned, and nothing is written."""

import contextlib
import json
import statistics
from collections.abc import Sequence

from runner.cli.parsing import Parser
from runner.runs.saved import open_saved
from runner.system.process_settings import limited_threads
from runner.training.evaluators import Evaluators


def main(words: Sequence[str]) -> None:
    parser = Parser("eval", __doc__)
    parser.add_argument("run", metavar="RUN", help="a path, or a unique part of a run's name")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as evaluator.episodes=100 or seed=7")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.read(words)
    saved = open_saved(options.run, options.overrides)
    with limited_threads(saved.context.config.threads), contextlib.ExitStack() as exits:
        evaluation = Evaluators(saved.context, exits).evaluate(saved.behaviours)
    if options.json:
        print(json.dumps({"policy": str(saved.file), "steps": saved.steps, **evaluation.plain()}))
        return
    print(f"{saved.file}, at step {saved.steps:,}")
    if returns := evaluation.returns:
        spread = f"{statistics.pstdev(returns):.3g}, from {min(returns):.4g} to {max(returns):.4g}"
        cut = f" ({evaluation.capped} cut short)" if evaluation.capped else ""
        print(f"return {evaluation.mean:.4g} ± {spread}, over {len(returns)} episodes{cut}")
    if evaluation.lesson:
        print(f"lesson {evaluation.lesson}")
    for name, own in evaluation.behaviours.items():
        print(f"{name}: return {own.mean:.4g}")
    for key, value in evaluation.metrics.items():
        print(f"{key} {value:.4g}")
