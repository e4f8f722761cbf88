"""The examination of an algorithm, once for each kind of action that it takes."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

from runner.checking.findings import Section, attempt
from runner.checking.learning import check_learning
from runner.checking.quiz import Quiz
from runner.checking.repeating import check_repeating
from runner.config.compose import compose
from runner.errors import InputError
from runner.storage.folder import RunFolder
from runner.training.run import Run

_QUIET = ("callbacks=[]", "callbacks.checkpoint.keep=0", "evaluator=episodes", "evaluator.episodes=1", "evaluators=[]")
_WIDEST_LAYER = 64


def check_agent(words: Sequence[str], scratch: Path) -> list[Section]:
    words = ["preset=none", *words, *_QUIET]
    config = compose(words)
    agent, updater = config.part("agent"), config.part("updater")
    # The tasks are tiny, and a wide network would only cost time.
    if isinstance(hidden := agent.values.get("hidden"), list) and all(isinstance(size, int) for size in hidden):
        words.insert(0, f"agent.hidden={[min(size, _WIDEST_LAYER) for size in hidden]}")
    title = f"agent={agent.name}" + ("" if updater.name == agent.name else f" updater={updater.name}")
    sections: list[Section] = []
    refusals: list[InputError] = []
    for kind in [kind for kind in ("discrete", "continuous") if kind in agent.cls.actions] or ["discrete"]:
        tasks = (Quiz(kind == "continuous", pixels) for pixels in (False, True))
        if task := next((it for it in tasks if _takes([*words, *it.words()], scratch, refusals)), None):
            for topic, check in (("learning", check_learning), ("repeating", check_repeating)):
                settings = [*words, f"run_dir={scratch / f'{topic}-{kind}'}"]
                findings = attempt(topic, functools.partial(check, settings, task))
                sections.append((f"{title}, {topic} with {kind} actions{' from images' * task.pixels}", findings))
    if not sections:
        raise refusals[0]
    return sections


def _takes(words: Sequence[str], scratch: Path, refusals: list[InputError]) -> bool:
    """Whether the parts can be built for this task. A crash is left for the checks to find and show."""
    with contextlib.suppress(Exception), contextlib.ExitStack() as exits:
        try:
            Run(compose(words), RunFolder(scratch), "cpu", (), exits)
        except InputError as refusal:
            refusals.append(refusal)
            return False
    return True
