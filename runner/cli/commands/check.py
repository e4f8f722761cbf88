"""Test an algorithm against known answers, or an env against what training needs of it. Nothing is kept."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from runner.cli.checking.findings import Finding, Section
from runner.cli.parsing import Parser
from runner.config.arguments import NO_PRIMARY, code_hint
from runner.config.compose import compose


def main(words: Sequence[str]) -> int:
    parser = Parser("check", __doc__)
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="agent=NAME, env=NAME or both, and any settings")
    given = parser.read(words).words
    keys = {_key(word) for word in given}
    of_agent, of_env = (
        bool(keys & {"agent", "updater", "agent._target_", "updater._target_"}),
        bool(keys & {"env", "env.id", "env._target_"}),
    )
    if not (of_agent or of_env):
        hint = (
            "".join(map(code_hint, given[:1])) or " Give runner check agent=NAME, or runner check env=my_env.py:MyEnv"
        )
        parser.error(f"Name what to check.{hint}")
    # The checks choose their own tasks and budgets.
    given = [NO_PRIMARY, *given]
    findings: list[Finding] = []
    with tempfile.TemporaryDirectory(prefix="runner-check-") as scratch:
        sections = _env_sections(given, Path(scratch)) if of_env else []
        if of_agent:
            from runner.cli.checking.agents import check_agent

            own_env = [word for word in given if of_env and _key(word).partition(".")[0] == "env"]
            sections += check_agent([word for word in given if word not in own_env], own_env, Path(scratch))
        for title, section in sections:
            print(title, flush=True)
            for finding in section:
                first = next((it for it in findings if finding.cause and it.cause == finding.cause), None)
                findings.append(finding)
                print(
                    Finding(finding.name, "FAILED", f"the same error as under {first.name}, above")
                    if first
                    else finding,
                    flush=True,
                )
    failed = list(dict.fromkeys(finding.name for finding in findings if finding.verdict == "FAILED"))
    passed = sum(it.verdict == "ok" for it in findings)
    print(f"Failed: {', '.join(failed)}" if failed else f"Passed {passed} check{'s' * (passed != 1)}.")
    return 1 if failed else 0


def _key(word: str) -> str:
    return word.lstrip("+").partition("=")[0]


def _env_sections(words: Sequence[str], scratch: Path) -> list[Section]:
    config = compose([*words, "callbacks=[]"])
    from runner.cli.checking.envs import check_env

    env = config.part("env")
    return [(f"env={env.values.get('id') or env.name}", check_env(config, scratch))]
