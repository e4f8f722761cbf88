import ast
import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import write, write_record

import runner
from runner import provisional
from runner_plugins.apps.ui.advice import for_page
from runner_plugins.apps.ui.curves import MOST_POINTS, Curves
from runner_plugins.apps.ui.films import Film
from runner_plugins.apps.ui.queries import Queries
from runner_plugins.apps.ui.root import Root
from runner_plugins.apps.ui.words import typed

LOSS = ("train", "loss")


def lines(steps, value=lambda step: 2 * step):
    return "".join(json.dumps({"step": step, "loss": value(step), "stage": "train"}) + "\n" for step in steps)


def test_a_long_file_is_sampled_first_and_then_read_whole():
    file = Path("metrics.jsonl")
    file.write_text(lines(range(30_000)) + '{"step": 30000, "rare": 7}\n' + lines(range(30_000, 60_000)))
    curves = Curves(file)
    steps, _ = curves.read()[LOSS]
    assert curves.sampled and steps[0] < 500 and steps[-1] > 59_500
    while curves.sampled:
        points = curves.read()
    steps, values = points[LOSS]
    assert MOST_POINTS / 2 <= len(steps) <= MOST_POINTS
    assert values == pytest.approx([2 * step for step in steps], abs=1)
    assert points["train", "rare"] == ([30_000], [7])


def test_curves_follow_a_file_that_grows_is_torn_and_is_cut_back():
    file, curves = Path("metrics.jsonl"), Curves(Path("metrics.jsonl"))
    assert curves.read() == {}
    file.write_text(lines([1, 2]) + "not json\n" + lines([3])[:12])
    assert curves.read()[LOSS] == ([1, 2], [2, 4])
    file.write_text(lines([1, 2]) + "not json\n" + lines([3]))
    assert curves.read()[LOSS] == ([1, 2, 3], [2, 4, 6])
    file.write_text(lines([1]) + lines([2, 3, 4, 5], lambda step: -1))
    assert curves.read()[LOSS] == ([1, 2, 3, 4, 5], [2, -1, -1, -1, -1])


def test_a_long_film_is_thinned_keeps_its_length_in_time_and_ends_on_its_last_frame():
    film = Film(np.full((300, 300, 3), time % 250, np.uint8) for time in range(450))
    image = Image.open(io.BytesIO(base64.b64decode(film.address(fps=50).partition(",")[2])))
    milliseconds = []
    for index in range(image.n_frames):
        image.seek(index)
        image.load()
        milliseconds.append(image.info["duration"])
    assert 100 < image.n_frames <= 201
    assert sum(milliseconds) == pytest.approx(9000 + 900, abs=100)
    assert np.asarray(image)[..., :3].mean() == pytest.approx(199, abs=2)


def test_damaged_runs_are_listed_as_failed_and_a_live_one_is_not_deleted():
    write("torn/run.json", "{")
    write_record("odd", "stopped", steps=[])
    write_record("live", "paused")
    root = Root(Path())
    with runner.RunFolder("live").locked():
        assert {row["name"]: row["state"] for row in root.rows()} == {
            "torn": "failed",
            "odd": "failed",
            "live": "paused",
        }
        with pytest.raises(runner.InputError, match="Stop it first"):
            root.delete("live")
    root.delete("live")
    assert sorted(path.name for path in Path().iterdir()) == ["odd", "torn"]


def test_training_on_a_set_of_games_uses_the_env_that_they_were_played_in():
    queries = Queries()
    queries.open_game("tab", Path("games"), ["env=pendulum", "env.max_episode_steps=2", "env.kwargs.g=3.5"])
    assert "stored" not in queries.press("tab", ["ArrowLeft"])
    assert "2 steps" in queries.press("tab", [])["stored"]
    env = runner.compose(queries.task(Path("games"), [])).part("env").settings
    assert (env.id, env.max_episode_steps, env.kwargs) == ("Pendulum-v1", 2, {"g": 3.5})


def test_the_form_starts_no_run_outside_the_root():
    for word in ("root=elsewhere", "run_dir=elsewhere"):
        with pytest.raises(runner.InputError, match="own root"):
            Queries().start([word], Path("runs").resolve())


def test_the_done_key_ends_a_game_and_a_game_without_a_move_is_never_stored():
    queries = Queries()
    queries.open_game("tab", Path("games"), ["env=minigrid_empty"])
    assert "stored" not in queries.press("tab", ["Enter"]) | queries.press("tab", ["ArrowUp"])
    assert "2 steps" in queries.press("tab", ["Enter"])["stored"]
    assert "stored" not in queries.keep("tab")
    assert list(queries.games(Path("games"))["games"]) == [0]


def test_no_error_that_a_run_can_give_asks_the_page_for_a_command_or_a_flag():
    source, left = Path(runner.__file__).parents[1], []
    folders = ["runner/runs", "runner/storage", "runner/training", "plugins/imitation", "plugins/teaching/demos.py"]
    for file in (it for name in folders for it in [source / name, *(source / name).rglob("*")] if it.suffix == ".py"):
        for node in ast.walk(ast.parse(file.read_text())):
            for text in node.exc.args[:1] if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call) else ():
                parts = text.values if isinstance(text, ast.JoinedStr) else [text]
                message = "".join(it.value if isinstance(getattr(it, "value", 0), str) else "X" for it in parts)
                left += re.findall(r".*(?:fresh=true|runner [a-z]|un the same command| --[a-z]).*", for_page(message))
    assert not left
    cause = "ValueError: root=/data --level is bad. Use a folder."
    assert for_page(f"{cause}\nTo start again and keep this folder, add fresh=true") == cause


def test_a_run_is_listed_anew_when_its_record_changes():
    write_record("one", "stopped")
    root = Root(Path())
    assert [row["state"] for row in root.rows()] == ["stopped"]
    write_record("one", "failed")
    assert [row["state"] for row in root.rows()] == ["failed"]


scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text('aé1e.-/ ,=["\\', min_size=1)


@given(st.recursive(scalars, lambda it: st.lists(it) | st.dictionaries(st.sampled_from("xy"), it), max_leaves=5))
def test_a_typed_value_is_read_back_as_it_was(value):
    assert provisional.parse_value("key", typed(value)) == value
