"""Test an algorithm against known answers, or an env against what training needs of it. Nothing is kept."""

import functools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.checking.findings import Finding, attempt
from runner.commands.parsing import Parser
from runner.config.compose import compose

_QUIET = ("callbacks=[]", "callbacks.checkpoint.keep=0", "evaluator=episodes", "evaluator.episodes=1", "evaluators=[]")
_WIDEST_LAYER = 64

Section = tuple[str, Iterable[Finding]]


def main(words: Sequence[str]) -> int:
    parser = Parser("check", __doc__)
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="agent=NAME, env=NAME or both, and any settings")
    given = parser.read(words).words
    keys = {_key(word) for word in given}
    of_agent, of_env = bool(keys & {"agent", "updater"}), bool(keys & {"env", "env.id"})
    if not (of_agent or of_env):
        parser.error("Name what to check: runner check agent=NAME, or runner check env=my_env.py:MyEnv")
    findings: list[Finding] = []
    with tempfile.TemporaryDirectory(prefix="runner-check-") as scratch:
        sections = _env_sections(given, Path(scratch)) if of_env else []
        rest = [word for word in given if not (of_env and _key(word).partition(".")[0] == "env")]
        for title, section in sections + (list(_agent_sections(rest, Path(scratch))) if of_agent else []):
            print(title, flush=True)
            for finding in section:
                findings.append(finding)
                print(finding, flush=True)
    failed = list(dict.fromkeys(finding.name for finding in findings if finding.verdict == "FAILED"))
    print(f"Failed: {', '.join(failed)}" if failed else f"Passed {sum(it.verdict == 'ok' for it in findings)} checks.")
    return 1 if failed else 0


def _key(word: str) -> str:
    return word.lstrip("+").partition("=")[0]


def _env_sections(words: Sequence[str], scratch: Path) -> list[Section]:
    config = compose([*words, "callbacks=[]"])
    from runner.checking.envs import check_env

    env = config.part("env")
    return [(f"env={env.values.get('id') or env.name}", check_env(config, scratch))]


def _agent_sections(words: Sequence[str], scratch: Path) -> Iterator[Section]:
    words = ["preset=none", *words, *_QUIET]
    config = compose(words)
    from runner.checking.learning import check_learning
    from runner.checking.repeating import check_repeating

    agent, updater = config.part("agent"), config.part("updater")
    # The tasks are tiny, and a wide network would only cost time.
    if isinstance(hidden := agent.values.get("hidden"), list):
        words.insert(0, f"agent.hidden={[min(size, _WIDEST_LAYER) for size in hidden]}")
    kinds = [kind for kind in ("discrete", "continuous") if kind in agent.cls.actions] or ["discrete"]
    title = f"agent={agent.name}" + ("" if updater.name == agent.name else f" updater={updater.name}")
    for kind in kinds:
        for topic, check in (("learning", check_learning), ("repeating", check_repeating)):
            settings = [*words, f"run_dir={scratch / f'{topic}-{kind}'}"]
            findings = attempt(topic, functools.partial(check, settings, kind == "continuous"))
            yield f"{title}, {topic} with {kind} actions", findings
