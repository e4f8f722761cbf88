"""Other tools' datasets are read as they are, and what people keep beside games and runs is left alone."""

import io
import json
import os
import sys
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from support import TINY, toy, train, write
from teaching import corridor, ranked_games

import runner
from runner.cli.main import run_command
from runner_plugins.apps.ui.root import Root
from runner_plugins.teaching import dataset
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.recorder import LiveGame, replay

pytestmark = pytest.mark.filterwarnings("ignore")
NAME = "lab/games-v0"


@pytest.fixture(autouse=True)
def local_datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


def collect(env, form="hdf5", games=2):
    """Random games, stored by Minari itself. Returns their lengths."""
    buffers = []
    for seed in range(games):
        env.action_space.seed(seed)
        seen, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            seen.append(observation)
            steps.append((action, *outcome))
        moves = dict(
            zip(("actions", "rewards", "terminations", "truncations"), map(list, zip(*steps, strict=True)), strict=True)
        )
        buffers.append(minari.data_collector.EpisodeBuffer(seed=seed, observations=np.array(seen), **moves))
    minari.create_dataset_from_buffers(NAME, buffers, env=env, data_format=form)
    return [len(it.rewards) for it in buffers]


def edit(**changes):
    file = Path("store", NAME, "data/metadata.json")
    metadata = json.loads(file.read_text())
    spec = json.dumps(json.loads(metadata["env_spec"]) | changes.pop("spec", {}))
    file.write_text(json.dumps(metadata | {"env_spec": spec} | changes))


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_a_dataset_is_shown_in_its_wrappers_and_its_time_limit(form):
    env = gym.wrappers.RescaleAction(gym.make("Pendulum-v1", max_episode_steps=6, g=3.0), -1, 1)
    assert collect(gym.wrappers.FrameStackObservation(env, 2), form) == [6, 6]
    assert len(list(replay(Demos(NAME), 1))) == 7
    live = LiveGame(runner.Config.from_plain(Demos(NAME).env()), draws=False)
    while not live.over:
        live.step(np.ones(1, np.float32))
    assert (len(live.play.actions), live.observation.shape) == (6, (2, 3))


def test_minigrids_wrappers_are_kept():
    from minigrid.wrappers import ImgObsWrapper

    collect(ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0", max_steps=4)), games=1)
    assert len(list(replay(Demos(NAME), 0))) == 5


@pytest.mark.parametrize(
    "spec",
    [
        {"id": "theirs:Pole-v0"},
        {"id": "theirs.py:Pole"},
        {"additional_wrappers": [{"name": "Mine", "entry_point": "theirs:Mine", "kwargs": {}}]},
        {"additional_wrappers": [{"name": "Mine", "entry_point": "theirs.py:Mine", "kwargs": {}}]},
        {"additional_wrappers": [{"name": "Mine", "entry_point": "builtins:print", "kwargs": {}}]},
    ],
)
def test_a_dataset_is_ranked_without_running_the_code_that_it_names(spec, monkeypatch, capsys):
    collect(gym.make("CartPole-v1"))
    edit(spec=spec)
    write("theirs.py", "open('imported', 'w').close()")
    sys.path.insert(0, str(Path.cwd()))
    monkeypatch.setattr("sys.stdin", io.StringIO("1\n"))
    assert run_command(["rank", NAME, "--terminal"]) == 0
    assert "runs no code that only a dataset names" in capsys.readouterr().err
    assert run_command(["record", f"demos={NAME}", "by=random"]) == 2
    assert Demos(NAME).ranking() == [[1], [0]] and not Path("imported").exists()


def test_a_newer_dataset_asks_for_an_upgrade_and_is_not_called_damaged(capsys):
    lengths = collect(gym.make("CartPole-v1"))
    edit(spec={"a_later_field": 1})
    assert [game.length for game in Demos(NAME).games()] == lengths
    edit(minari_version="0.10.0")
    assert run_command(["rank", NAME, "--show"]) == 2
    said = capsys.readouterr().err
    assert "newer Minari, 0.10.0" in said and "pip install -U minari" in said and "damaged" not in said


@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_episodes_longer_than_a_record_batch_are_read_whole(form):
    steps, space = 40_000, gym.spaces.Discrete(50_000)
    ends = {"terminations": np.arange(steps) == steps - 1, "truncations": np.zeros(steps, bool)}
    moves = {"observations": np.arange(steps + 1), "actions": np.arange(steps) % 7, "rewards": np.ones(steps)}
    game = minari.data_collector.EpisodeBuffer(**moves, **ends)
    minari.create_dataset_from_buffers(NAME, [game], observation_space=space, action_space=space, data_format=form)
    (summary,), (play,) = Demos(NAME).games(), Demos(NAME).plays([0])
    assert (summary.length, summary.total_reward, summary.terminated) == (steps, steps, True)
    assert play.observations == list(range(steps + 1)) and play.actions == [it % 7 for it in range(steps)]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words",
    [
        ("agent=bc", f"trainer.demos={NAME}", "steps=2", "evaluator.episodes=1"),
        (*TINY, "reward=[gail]", f"reward.gail.demos={NAME}"),
        (*TINY, "reward=[trex]", f"reward.trex.demos={NAME}", "reward.trex.updates=2"),
    ],
)
def test_a_run_decodes_each_episode_once_and_other_games_make_another_run(words, monkeypatch):
    collect(gym.make("CartPole-v1"), games=3)
    decoded, read_play = [], dataset.read_play
    monkeypatch.setattr(dataset, "read_play", lambda storage, index: decoded.append(index) or read_play(storage, index))
    Demos(NAME).rank([[0], [1], [2]])
    first = train(*words)
    assert sorted(decoded) == [0, 1, 2]
    minari.delete_dataset(NAME)
    collect(gym.make("CartPole-v1", max_episode_steps=5), games=3)
    Demos(NAME).rank([[0], [1], [2]])
    assert train(*words).dir != first.dir


def test_runner_rank_does_not_overwrite_a_ranking_made_while_it_asks(monkeypatch, capsys):
    demos = ranked_games("games", corridor(), 3)
    demos.rank([[0]])

    class Slow(io.StringIO):
        def readline(self):
            if not self.tell():
                demos.rank([[2], [0]])
            return super().readline()

    monkeypatch.setattr("sys.stdin", Slow("1\n0\n"))
    assert run_command(["rank", "games", "--terminal"]) == 0
    assert "changed elsewhere, so game 1 was not placed" in capsys.readouterr().err
    assert demos.ranking() == [[2], [0], [1]]


def test_recording_ranking_and_deleting_leave_the_users_files(monkeypatch):
    mine = [write(f"games/{name}", "mine") for name in ("pair.gif", ".scratch/a", ".replaced/a")]
    demos = ranked_games("games", ("env=cartpole",), 3)
    mine.append(write("games/data/README.md", "mine"))
    by_hand = "ranks:\n- 2  # it nearly fell\n"
    demos.ranking_file.write_text(by_hand)
    monkeypatch.setattr("sys.stdin", io.StringIO("2\ns\n"))
    assert run_command(["rank", "games", "--terminal"]) == run_command(["rank", "games", "--delete", "0"]) == 0
    assert [file.read_text() for file in mine] == ["mine"] * 4
    assert [file.read_text() for file in Path("games").glob("ranking.*.yaml")] == [by_hand]
    assert list(Path("games").glob("*.gif")) == mine[:1]


@pytest.mark.slow
def test_the_page_deletes_a_run_and_nothing_else_in_its_folder():
    for name in ("plain", "shared"):
        train(*toy("Constant"), *TINY, f"run_dir=runs/{name}")
    names = ("notes.md", "policy-kept.safetensors", "figures/returns.png", "checkpoints/.notes", "code/mine.py")
    mine = {write(f"runs/shared/{name}", "mine") for name in (*names, "inner/run.json")}
    later = Path("runs/shared/run.json").stat().st_mtime + 1
    os.utime("runs/shared/figures/returns.png", (later, later))
    for name in ("plain", "shared"):
        Root(Path("runs")).delete(name)
    assert {file for file in Path("runs").rglob("*") if file.is_file()} == mine
    assert not Path("runs/plain").exists()
