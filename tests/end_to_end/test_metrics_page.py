"""docs/metrics.md explains every metric that is logged."""

import ast
import re

import manual
import pytest
from manual import CHECKOUT
from support import TINY, train

from runner import provisional

EXPLAINED = {it for it in manual.spans(CHECKOUT / "docs/metrics.md") if "/" in it and not it.startswith("BEHAVIOUR")}
#: The functions whose mappings become metrics, as do those of the methods that they call.
REPORTERS = {"update", "learn", "report", "_results"}
_FAMILY = re.compile(r"(episode|eval|final|train|batch|curriculum|self_play|reward/trex)/[a-z_]+")


def is_explained(key):
    """A word in capitals stands for any name, and `eval` for `final` too."""
    key = re.sub("^final/", "eval/", key)
    return any(re.fullmatch(re.sub("[A-Z]+", r"\\w+", it), key) for it in EXPLAINED)


def written_keys(source):
    """Whole keys that it spells, apart from timers, and the last words that its reporting functions give."""
    tree = ast.parse(re.sub(r"timers\[.*?\]", "timers", source))
    texts = {it.value for it in ast.walk(tree) if isinstance(it, ast.Constant) and isinstance(it.value, str)}
    formatted = {
        part.value
        for it in ast.walk(tree)
        if isinstance(it, ast.JoinedStr)
        for part in it.values[:1]
        if isinstance(part, ast.Constant)
    }
    found = set(filter(_FAMILY.fullmatch, texts - formatted))
    functions = {it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef)}
    reporting = {it for it in functions if it.name in REPORTERS}
    called = {it.attr for function in reporting for it in ast.walk(function) if isinstance(it, ast.Attribute)}
    reporting |= {it for it in functions if it.name in called and "dict[str" in ast.unparse(it.returns)}
    return found.union(*map(_keys_in, reporting))


def _keys_in(function):
    keys = [key for it in ast.walk(function) if isinstance(it, ast.Dict) for key in it.keys]
    keys += [it.slice for it in ast.walk(function) if isinstance(it, ast.Subscript) and isinstance(it.ctx, ast.Store)]
    return {it.value for it in keys if isinstance(it, ast.Constant) and isinstance(it.value, str)}


def test_every_metric_in_the_source_is_explained():
    known = EXPLAINED | {it.rpartition("/")[2] for it in EXPLAINED}
    files = (
        *CHECKOUT.glob("plugins/**/*.py"),
        *CHECKOUT.glob("runner/training/*.py"),
        *CHECKOUT.glob("runner/parts/*.py"),
    )
    found = {(it.name, key) for it in files for key in written_keys(it.read_text())}
    assert {("ppo.py", "kl"), ("coach.py", "self_play/elo"), ("trpo.py", "accepted")} <= found
    assert {it for it in found if it[1] not in known and not is_explained(it[1])} == set()


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words",
    [
        "trainer=episodes trainer.episodes=2 evaluator.every=64 updater.target_kl=0.1",
        "reward=[env,rnd,curiosity] agent=trpo",
        "aux=[horde] evaluators=[predictions] evaluators.predictions.figures=false",
        "env=tictactoe coach=[self_play]",
    ],
)
def test_every_metric_of_a_run_is_explained(words):
    run = train(*TINY, *words.split())
    logged = {it.removeprefix("player/") for it in run.frame().columns} - set(provisional.ROW_KEYS)
    assert "final/return" in logged and {it for it in logged if not is_explained(it)} == set()
