import io
import json
import math
from pathlib import Path

import pygame
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from runner.cli.main import run_command
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.ranking import inserted

SCORED = """
import gymnasium as gym
import numpy as np


class Scored(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(10)

    def __init__(self, render_mode=None):
        pass

    def reset(self, *, seed=None, options=None):
        self.score = 0
        return 0, {}

    def step(self, action):
        self.score = action
        return action, action, True, False, {}

    def render(self):
        return np.full((8, 8, 3), 20 * self.score, np.uint8)


scores = iter([3, 7, 3, 1, 9])


def play(observation):
    return next(scores)
"""


def add(count):
    words = ["env=scored.py:Scored", "demos=games", "by=scored.py:play", f"episodes={count}"]
    assert run_command(["record", *words]) == 0


@pytest.fixture
def demos():
    """Games 0 to 3, which score 3, 7, 3 and 1. The next one scores 9."""
    Path("scored.py").write_text(SCORED)
    add(4)
    return Demos("games")


def rank(*words):
    assert run_command(["rank", "games", *words]) == 0
    return Demos("games").ranking()


def test_games_are_ordered_by_return_with_ties_and_a_replaced_ranking_is_kept(demos):
    assert rank("--by", "return") == [[1], [0, 2], [3]]
    first = demos.ranking_file.read_text()
    assert rank("--by", "return", "--reverse") == [[3], [0, 2], [1]]
    assert Path("games/ranking.1.yaml").read_text() == first
    assert rank("--reverse") == [[1], [0, 2], [3]]


@given(st.lists(st.integers(0, 9), max_size=30))
def test_consistent_answers_sort_the_games_in_few_questions(scores):
    ranks, asked = [], []

    def judge(new, other):
        asked.append(new)
        return "tie" if scores[new] == scores[other] else "better" if scores[new] > scores[other] else "worse"

    for number in range(len(scores)):
        ranks = inserted(ranks, number, judge)
        assert asked.count(number) <= math.ceil(math.log2(number + 1))
    assert ranks == [[at for at, it in enumerate(scores) if it == score] for score in sorted(set(scores))[::-1]]


def test_answers_in_the_terminal_are_kept_and_only_new_games_are_asked_about(demos, monkeypatch, capsys):
    films = []

    class Viewer(io.StringIO):
        def readline(self):
            with Image.open("games/pair.gif") as film:
                film.seek(film.n_frames - 1)
                films.append([film.convert("L").getpixel((x, 0)) // 20 for x in (0, 15)])
            return super().readline()

    monkeypatch.setattr("sys.stdin", Viewer("what?\n1\n=\n"))
    assert rank("--terminal") == [[1], [0, 2]]
    assert films == [[7, 3], [7, 3], [3, 3], [1, 3]]
    assert "   -     3" in capsys.readouterr().out
    add(1)
    monkeypatch.setattr("sys.stdin", io.StringIO("s\n4\n4\n"))
    assert rank("--terminal") == [[4], [1], [0, 2]]


def test_arrow_keys_choose_between_the_two_games_on_the_screen(demos, monkeypatch):
    flip, frames = pygame.display.flip, iter(range(999))

    def look_and_press():
        """Each game is two frames long, and the second shows its score."""
        flip()
        if next(frames) % 2:
            screen = pygame.display.get_surface()
            left, right = (screen.get_at((x, 9)).r for x in (9, screen.get_width() - 9))
            key = pygame.K_DOWN if left == right else pygame.K_LEFT if left > right else pygame.K_RIGHT
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))

    monkeypatch.setattr(pygame.display, "flip", look_and_press)
    assert rank() == [[1], [0, 2], [3]]


def test_a_ranking_may_be_written_by_hand(demos):
    demos.ranking_file.write_bytes("\ufeffranks:\r\n- 3  # the best\r\n- [1, 0]\r\n".encode())
    assert rank("--show") == [[3], [1, 0]]
    assert rank("--delete", "3") == [[1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ranks: [1, [0, 9]]", "ranking.yaml, rank 2: there is no game 9"),
        ("ranks: [1, [0, 1]]", "ranking.yaml, rank 2: game 1 is ranked twice"),
        ("ranks:\n- 1, 2", "ranking.yaml, rank 1: '1, 2' is not a game's number"),
        ("rank: [1, 2]", "ranking.yaml must list its games"),
        ("ranks: [1, 2", "ranking.yaml:1"),
        ("format: 2\nranks: []", "newer Runner"),
    ],
)
def test_a_faulty_ranking_is_named_and_left_as_it_is(demos, text, message, capsys):
    demos.ranking_file.write_text(text)
    assert run_command(["rank", "games"]) == 2
    assert message in capsys.readouterr().err
    assert demos.ranking_file.read_text() == text


def test_a_folder_without_games_is_refused(capsys):
    assert run_command(["rank", "nowhere"]) == 2
    assert "nowhere holds no games" in capsys.readouterr().err and not Path("nowhere").exists()


@pytest.mark.parametrize("file", ["metadata.json", "part-0.arrow"])
def test_damaged_games_can_be_deleted_one_by_one(demos, file):
    demos.rank([[1], [0, 2], [3]])
    demos.delete(0)
    for index in (1, 2):
        Path(f"games/data/{index}/{file}").write_text("{")
    assert run_command(["rank", "games", "--delete", "0"]) == run_command(["rank", "games", "--delete", "4"]) == 2
    run_command(["rank", "games", "--delete", "3"])
    assert rank("--delete", "2") == [[1]]
    assert [play.rewards for play in demos.plays([game.number for game in demos.games()])] == [[7]]


@pytest.mark.parametrize("change", [lambda: add(1), lambda: rank("--delete", "0")], ids=["add", "delete"])
def test_games_beyond_the_count_are_kept(demos, change, capsys):
    file = Path("games/data/metadata.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"total_episodes": 2, "total_steps": 2}))
    beyond = [Path(f"games/data/{index}/part-0.arrow").read_bytes() for index in (2, 3)]
    change()
    assert [it.read_bytes() for it in sorted(Path("games").glob("uncounted-*/part-0.arrow"))] == beyond
    assert "uncounted-2" in capsys.readouterr().err
