"""Names, signatures, commands and keys stay as they are, and the pages that list them stay true."""

import ast
import copy
import importlib
import re
import subprocess
import sys

import api_page
import pytest
import reference
import surface
from support import TINY, fingerprint, in_pieces, train, write
from surface import CHECKOUT, RENEW

import runner
from runner import provisional
from runner_plugins.algorithms.ppo import PPO


@pytest.fixture(scope="module")
def present():
    return surface.present()


def test_nothing_that_was_promised_is_gone_or_changed(present):
    assert list(surface.breaks(surface.held(), present)) == []


def test_what_is_new_is_held_too(present):
    assert present == surface.held(), f"If the additions are to be kept for good, run: {RENEW}"


@pytest.mark.parametrize("maker", [reference, api_page], ids=["reference", "api"])
def test_a_generated_page_is_up_to_date(maker):
    fresh = maker.PAGE.read_text() == maker.page()
    assert fresh, f"docs/{maker.PAGE.name} is stale. Run: {RENEW}"


@pytest.mark.parametrize("module", [*surface.KEPT_MODULES, "runner.provisional"])
def test_the_page_lists_exactly_the_exported_names(module):
    exported = importlib.import_module(module).__all__
    assert sorted(surface.listed()[module]) == sorted(exported), "See tests/promises/api.yaml"


def test_every_member_on_the_page_exists(present):
    pages = {module: surface.listed()[module] for module in surface.KEPT_MODULES}
    listed = {f"{module}.{name}.{it}" for module, page in pages.items() for name in page for it in page[name]}
    assert listed - set(present["python"]) == set()


def test_plugins_and_examples_use_only_exported_names_and_each_provisional_one_is_needed():
    used = {"runner": set(), "runner.toolkit": set(), "runner.provisional": set()}
    for file in (*CHECKOUT.glob("plugins/**/*.py"), *CHECKOUT.glob("examples/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in used:
                used[node.module] |= {it.name for it in node.names}
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                used.get(f"runner.{node.value.id}".removesuffix(".runner"), set()).add(node.attr)
    assert used["runner"] - {*runner.__all__, "provisional", "toolkit"} == set()
    assert used["runner.toolkit"] - set(runner.toolkit.__all__) == set()
    assert used["runner.provisional"] == set(provisional.__all__)


def test_a_provisional_name_never_passes_for_a_kept_one():
    assert all(getattr(provisional, name) is not None and not hasattr(runner, name) for name in provisional.__all__)


def test_reading_a_run_loads_neither_torch_nor_hydra():
    code = "import sys, runner.provisional; runner.RunFolder, runner.provisional.ROW_KEYS; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "runner.storage.folder" in loaded and not {"torch", "hydra"} & set(loaded)


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("a b=1", "a b=1 c=2", True),
        ("a", "a * b=1", True),
        ("a * b=1 c=2", "a * c=2 b=1", True),
        ("a * b=1", "a b=1", True),
        ("a", "a b", False),
        ("a b", "b a", False),
        ("a b=1", "a b=2", False),
        ("a b=1", "a * b=1", False),
        ("a b=1", "a c=2 b=1", False),
        ("a", "renamed", False),
        ("*words", "first=1 *words", False),
        ("value", "", False),
    ],
)
def test_which_changes_of_a_signature_break_a_caller(old, new, kept):
    before, now = ({"python": {"f": it.split()}} for it in (old, new))
    assert (not list(surface.breaks(before, now))) == kept


def test_a_removal_from_the_product_is_noticed(present, monkeypatch):
    monkeypatch.delattr(runner.RunFolder, "curve")
    monkeypatch.setattr(runner.Policy, "act", lambda self, observation: None)
    monkeypatch.setattr(PPO, "Settings", runner.Updater.Settings)
    before = copy.deepcopy(present)
    before["commands"]["runner status"].append("--xml")
    assert set(surface.breaks(before, surface.present())) >= {
        "runner.RunFolder.curve is gone",
        "runner.Policy.act(observation, mask=None, *, deterministic=True) is now (observation)",
        "updater ppo has lost clip",
        "runner status has lost --xml",
    }


def test_the_trainer_on_the_page_resumes_and_plays_as_the_built_in_one_does():
    (code,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/api.md").read_text(), re.DOTALL)
    hook = "@runner.hookimpl\ndef runner_register(registry): registry.add('trainer', 'sixteen', Sixteen)"
    write("sixteen.py", f"import runner\n{code}{hook}")
    words = (*TINY, "plugins=[sixteen.py]", "trainer=sixteen")
    assert fingerprint(in_pieces(*words, stop_after=64)) == fingerprint(train(*TINY))
