"""Stored runs under a later version, which the tests make by changing this one in place."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import TINY, fingerprint, refusal, train

import runner
from runner import provisional
from runner.cli.main import run_command
from runner.config import catalogue
from runner.identity.hashing import identify
from runner.parts import shipped
from runner.runs.launch import is_done
from runner.runs.restart import restart
from runner_plugins.algorithms.ppo import PPO
from runner_plugins.curriculum.coach import Curriculum, LessonSettings
from runner_plugins.tuning.search import Search, TuneSettings

LESSONS = ("coach=[curriculum]", "coach.curriculum.lessons=[{parameters:{gravity:9}}]")


def identity(*words):
    return identify(runner.compose([*TINY, *words]))


def redeclare(monkeypatch, part, name, hint, default):
    namespace = {"__annotations__": {name: hint}, name: runner.setting(default)}
    monkeypatch.setattr(part, "Settings", dataclass(type("Later", (part.Settings,), namespace)))


@pytest.fixture
def edit_selections(monkeypatch):
    def edit(old, new):
        file = Path(shutil.copytree(shipped.built_in_folder(), "later"), "config.yaml").absolute()
        file.write_text(file.read_text().replace(old, new))
        for module in (shipped, catalogue):
            monkeypatch.setattr(module, "built_in_folder", lambda: file.parent)
        shipped.default_selections.cache_clear()

    yield edit
    shipped.default_selections.cache_clear()


def test_the_hash_of_a_command_is_the_same_in_every_version():
    """If this fails, every stored run is orphaned: the same command would train it again."""
    words = ["preset=none", "env=gym", "env.id=CartPole-v1", "steps=1000", "updater.lr=linear:1e-3:0"]
    assert identify(runner.compose(words)).hash == "3f136216"


def test_a_new_setting_orphans_no_run(monkeypatch):
    begun = train(*TINY, "stop_after=32")
    redeclare(monkeypatch, PPO, "novelty", int, 1)
    assert train(*TINY).record["id"] == begun.record["id"]
    assert identity().hash != identity("updater.novelty=2").hash


def test_a_new_setting_of_an_evaluator_leaves_finished_runs_as_they_were_scored(monkeypatch):
    words = (*TINY, "evaluators=[episodes]", "evaluators.episodes.episodes=1", "callbacks=[]")
    run = train(*words)
    redeclare(monkeypatch, runner.compose([]).part("evaluator").cls, "novelty", int, 1)
    assert is_done(run, runner.compose(words))
    for other in (TINY, (*words, "evaluator.novelty=2"), (*words, "evaluators.episodes.novelty=2")):
        assert not is_done(run, runner.compose(other))


@pytest.mark.parametrize(("name", "changed"), [("patience", []), ("min_episodes", ["coach.curriculum.lessons"])])
def test_a_new_key_inside_a_setting_is_no_change_and_a_new_default_there_is_one(monkeypatch, name, changed):
    before = identity(*LESSONS)
    later = dataclass(type("Later", (LessonSettings,), {"__annotations__": {name: int}, name: runner.setting(7)}))
    redeclare(monkeypatch, Curriculum, "lessons", list[later], [])
    after = identity(*LESSONS)
    assert (after.hash, after.changed_settings(before)) == (before.hash, changed)


def test_a_changed_default_never_gives_the_old_result_and_the_old_run_still_resumes(monkeypatch, capsys):
    whole, begun = train(*TINY, "study=whole"), train(*TINY, "stop_after=32")
    redeclare(monkeypatch, PPO, "gamma", float, 0.5)
    for study in ("whole", "default"):
        message = refusal(capsys, *TINY, "callbacks=[]", f"study={study}")
        assert "updater.gamma: 0.99 there, 0.5 here" in message and "A default has changed" in message
    assert fingerprint(restart(begun)) == fingerprint(whole)
    train(*TINY, "seed=1")
    monkeypatch.setattr("runner_plugins.apps.report.command.save_figures", lambda *_: [])
    assert run_command(["report", "runs/default"]) == 0
    assert "ppo updater.gamma=0.5" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [("encoder: auto", "encoder: identity", "encoder.part"), ("reward: [env]", "reward: [env, rnd]", "reward.name")],
)
def test_a_changed_default_part_is_a_change(edit_selections, old, new, key):
    before = identity()
    edit_selections(old, new)
    assert identity().changed_settings(before) == [key]
    assert identity(old.replace(": ", "=")).changed_settings(before) == []


def test_a_search_outlasts_a_new_setting_of_its_evaluator_and_refuses_a_changed_default(monkeypatch):
    def hold():
        search = Search(
            provisional.Space([*TINY, "updater.lr=interval(0.1,1)"]), provisional.build_settings(TuneSettings), ""
        )
        with search.held():
            return search.dir

    evaluator, folder = runner.compose([]).part("evaluator").cls, hold()
    redeclare(monkeypatch, evaluator, "novelty", int, 1)
    assert hold() == folder
    redeclare(monkeypatch, evaluator, "max_steps", int, 7)
    with pytest.raises(runner.InputError, match="another evaluator"):
        hold()
