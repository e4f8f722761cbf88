"""The examination of an algorithm, once for each kind of action that it takes."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

from runner.cli.checking.findings import Finding, Section, attempt
from runner.cli.checking.learning import check_learning
from runner.cli.checking.probe_env import ProbeEnv
from runner.cli.checking.repeating import check_repeating
from runner.config.compose import Composition, compose
from runner.core.errors import InputError
from runner.parts.checks import action_kinds, check_declared
from runner.storage.folder import RunFolder
from runner.training.run import Run

_QUIET = ("callbacks=[]", "callbacks.checkpoint.keep=0", "evaluator=episodes", "evaluator.episodes=1", "evaluators=[]")
_WIDEST_LAYER = 64


def check_agent(words: Sequence[str], own_env: Sequence[str], scratch: Path) -> list[Section]:
    """`own_env` selects an env for an algorithm that cannot take the probe env, if the user has named one."""
    words = ["preset=none", *words, *_QUIET]
    config = Composition(words).unchecked()
    if config.part("updater").cls.offline is None and config.part("trainer").cls.offline:
        # It needs no recorded games.
        config = Composition(words := [*words, "trainer=steps"]).unchecked()
    check_declared(config)
    agent, updater = config.part("agent"), config.part("updater")
    # The tasks are tiny, and a wide network would only cost time.
    for part, module, key in ((agent, "network", "hidden"), (updater, "critic", "critic_hidden")):
        hidden = None if part.values.get(module) else part.values.get(key)
        if isinstance(hidden, list) and all(isinstance(size, int) for size in hidden):
            words.insert(0, f"{part.kind}.{key}={[min(size, _WIDEST_LAYER) for size in hidden]}")
    title = f"agent={agent.name}" + ("" if updater.name == agent.name else f" updater={updater.name}")
    sections: list[Section] = []
    refusals: list[InputError] = []
    kinds = action_kinds(agent.cls, updater.cls)
    for kind in [kind for kind in ("discrete", "continuous") if kind in kinds] or ["discrete"]:
        tasks = (ProbeEnv(kind == "continuous", pixels, goals) for goals in (False, True) for pixels in (False, True))
        if task := next((it for it in tasks if _takes([*words, *it.words()], scratch, refusals)), None):
            # Episodes longer than the probe env's are stopped in the middle, where there is more to lose.
            usual = "env=pendulum" if task.continuous else "env=cartpole"
            longer = task.words() if task.pixels or task.goals else [usual]
            learning = functools.partial(check_learning, [*words, f"run_dir={scratch / kind / 'probe'}"], task)
            repeating = functools.partial(check_repeating, [*words, *longer], scratch / kind)
            findings = itertools.chain(attempt("learning", learning), attempt("same seed", repeating))
            sections.append((f"{title}, with {kind} actions{' from images' * task.pixels}", findings))
    if sections:
        return sections
    if not own_env:
        raise InputError(
            f"{title} cannot be trained on the tiny envs with known answers:\n{refusals[0]}\n"
            "To check that its runs repeat and resume, add an env=... and the settings that it trains with."
        )
    if not _takes([*words, *own_env], scratch, refusals):
        raise refusals[-1]
    skipped = Finding("learning", "skipped", "it cannot be trained on the tiny envs with known answers")
    repeating = functools.partial(check_repeating, [*words, *own_env], scratch)
    return [(title, itertools.chain([skipped], attempt("same seed", repeating)))]


def _takes(words: Sequence[str], scratch: Path, refusals: list[InputError]) -> bool:
    """Whether the parts can be built for this task. A crash is left for the checks to find and show."""
    with contextlib.suppress(Exception), contextlib.ExitStack() as exits:
        try:
            Run(compose(words), RunFolder(scratch), "cpu", (), exits)
        except InputError as refusal:
            refusals.append(refusal)
            return False
    return True
