import matplotlib.image
import numpy as np
import pytest

import runner
from runner.config.compose import compose
from runner.core.streams import Streams
from runner_plugins.heatmaps.grids import cell_text, draw_heatmap, find_grid


def grid_of(*arguments):
    config = compose(["callbacks=[]", *arguments])
    env = config.part("env")
    game = env.cls.make_game(env.settings)
    spaces = runner.Spaces(*game.spaces("default"))
    return find_grid(runner.Context(config, Streams(0)), spaces), spaces, game


def test_frozen_lake_has_a_state_for_each_frozen_cell():
    grid, _, _ = grid_of("env=FrozenLake-v1")
    assert grid.shape == (4, 4)
    assert grid.observation.argmax(1).tolist() == [0, 1, 2, 3, 4, 6, 8, 9, 10, 13, 14]
    assert grid.marks == {(1, 1): "hole", (1, 3): "hole", (2, 3): "hole", (3, 0): "hole", (3, 3): "goal"}


def test_the_cliff_is_no_state():
    grid, _, _ = grid_of("env=CliffWalking-v1")
    assert grid.observation.argmax(1).tolist() == list(range(37))


def test_an_env_that_is_no_grid_has_none():
    assert grid_of("env=cartpole")[0] is None


@pytest.mark.parametrize("wrappers", ["", "{name: 'minigrid.wrappers:RGBImgPartialObsWrapper'},"])
def test_minigrid_states_are_what_a_player_who_walks_there_sees(wrappers):
    grid, spaces, game = grid_of(
        "env=gym",
        "env.id=minigrid:MiniGrid-Empty-5x5-v0",
        f"env.wrappers=[{wrappers}{{name: 'minigrid.wrappers:ImgObsWrapper'}}]",
    )
    assert len(grid.places) == 8 * 4
    game.reset(0)
    forward, right = 2, 1
    for action, place in [(forward, (1, 2, 0)), (right, (1, 2, 1)), (forward, (2, 2, 1))]:
        seen = spaces.observation.encode(game.step({"default": action})[0][1])
        assert np.array_equal(grid.observation[grid.places.tolist().index(list(place))], seen)


def test_a_heatmap_is_brightest_where_the_value_is_highest(tmp_path):
    grid, _, _ = grid_of("env=FrozenLake-v1")
    draw_heatmap(grid, np.eye(11)[0], tmp_path / "figures" / "map.png", "$x_")
    image = matplotlib.image.imread(tmp_path / "figures" / "map.png")
    rows, columns = np.nonzero((image[..., :2] > 0.85).all(-1) & (image[..., 2] < 0.3))
    assert np.median(rows) < image.shape[0] / 3 and np.median(columns) < image.shape[1] / 3


def test_the_grid_of_a_curriculum_is_its_last_lessons():
    lessons = "[{parameters:{width:6,height:6},until_return:1},{parameters:{width:7,height:7}}]"
    grid, _, _ = grid_of("env=minigrid_doorkey", "+coach=curriculum", f"coach.curriculum.lessons={lessons}")
    assert grid.shape == (7, 7)


@pytest.mark.parametrize(
    ("value", "largest", "text"),
    [
        (0.0021, 0.003, "0.0021"),
        (-1e-5, 0.9, "0.00"),
        (12.34, 20, "12.3"),
        (1234.5, 2000, "1234"),
        (3e-6, 1e-5, "3e-06"),
    ],
)
def test_a_cells_number_has_the_digits_that_its_map_needs(value, largest, text):
    assert cell_text(value, largest) == text
