"""Grid worlds: every place that a player can stand in, as an observation, and heatmaps over those places.

MiniGrid, FrozenLake and CliffWalking are known. Any other env can join them with a method `grid_states()` that
returns `{(row, column): observation}`, or `{(row, column, direction): observation}`.
"""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import provisional
from runner.toolkit import Batch

#: In MiniGrid's order.
DIRECTIONS = ("facing right", "facing down", "facing left", "facing up")
_MOST_NUMBERED = 100

States = Mapping[tuple[int, ...], Any]
Marks = dict[tuple[int, int], str]


@dataclass(frozen=True)
class Grid:
    """`places` is `[state, (row, column, direction)]`. `marks` names what stands in the cells that are no state."""

    shape: tuple[int, int]
    places: np.ndarray
    observation: np.ndarray
    marks: Marks

    def batch(self, memory_size: int = 0) -> Batch:
        """A row for each state, as if an episode began there."""
        count = len(self.places)
        blank = {"memory": np.zeros((count, memory_size), np.float32), "reward": np.zeros(count, np.float32)}
        return Batch({"observation": self.observation, **blank})


def find_grid(context: runner.Context, spaces: runner.Spaces) -> Grid | None:
    """The states of the run's env, as one seeded episode of any last lesson lays it out. None if it is no grid."""
    selection = context.config.part("env")
    make = functools.partial(selection.cls.make_game, selection.new_settings())
    try:
        game = provisional.EnvFactory(make, context.agent_normalises).game()
    except (NotImplementedError, runner.InputError):
        # The run has opened its env, so this one has no single game, as an engine in another process has none.
        return None
    with contextlib.closing(game):
        layers = getattr(game, "layers", None)
        if not layers:
            return None
        if lessons := context.config.lessons:
            game.configure(lessons[-1].draw(context.streams.generator("grid lesson")))
        game.reset(context.streams.seed("grid") >> 31 & provisional.LARGEST_SEED)
        places, observations = [], []
        states, marks = _states(layers[-1])
        for place, observation in states:
            for layer in reversed(layers):
                if isinstance(layer, gym.ObservationWrapper):
                    observation = layer.observation(observation)
            try:
                observations.append(spaces.observation.encode(observation))
            except (ValueError, TypeError, KeyError, IndexError):
                # Some other kind of wrapper makes the observations, and it cannot be asked for one alone.
                return None
            places.append((*place, 0)[:3])
    if not places:
        return None
    height, width = np.array([*(place[:2] for place in places), *marks]).max(0) + 1
    return Grid((int(height), int(width)), np.array(places), np.array(observations), marks)


def _states(env: Any) -> tuple[Any, Marks]:
    """Pairs of a place and its observation. While a pair is looked at, the player stands in that place."""
    if hasattr(env, "grid_states"):
        return env.grid_states().items(), {}
    if hasattr(env, "gen_obs") and hasattr(env, "agent_dir"):
        return _minigrid(env)
    if hasattr(env, "desc") and hasattr(env, "ncol"):
        names = {b"H": "hole", b"G": "goal"}
        marks = {cell: names[letter] for cell, letter in np.ndenumerate(env.desc) if letter in names}
        return _numbered(env.desc.shape, marks)
    if hasattr(env, "_cliff"):
        marks = {cell: "cliff" for cell, falls in np.ndenumerate(env._cliff) if falls}
        return _numbered(env.shape, marks | {(env.shape[0] - 1, env.shape[1] - 1): "goal"})
    return (), {}


def _numbered(shape: tuple[int, int], marks: Any) -> tuple[Any, Marks]:
    return [(cell, number) for number, cell in enumerate(np.ndindex(*shape)) if cell not in marks], marks


def _minigrid(env: Any) -> tuple[Any, Marks]:
    cells = {(row, column): env.grid.get(column, row) for row, column in np.ndindex(env.height, env.width)}
    marks = {cell: thing.type for cell, thing in cells.items() if thing is not None and thing.type != "floor"}

    def visit() -> Any:
        for row, column in (cell for cell in cells if cell not in marks):
            for direction in range(len(DIRECTIONS)):
                env.agent_pos, env.agent_dir = (column, row), direction
                yield (row, column, direction), env.gen_obs()

    return visit(), marks


def draw_heatmap(grid: Grid, values: np.ndarray, path: Path, title: str) -> None:
    """Write an image of one value for each state, with a panel for each direction."""
    from matplotlib.figure import Figure

    directions = int(grid.places[:, 2].max()) + 1
    cells = np.full((*grid.shape, directions), np.nan)
    cells[tuple(grid.places.T)] = values
    low, high = float(np.min(values)), float(np.max(values))
    across = min(directions, 2)
    down, cell = -(-directions // across), min(1.0, 7 / across / grid.shape[1], 7 / grid.shape[0])
    size = (across * grid.shape[1] * cell + 1.6, down * (grid.shape[0] * cell + 0.5) + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    for direction in range(directions):
        axes = figure.add_subplot(down, across, direction + 1, facecolor="0.92")
        image = axes.imshow(cells[..., direction], vmin=low, vmax=high, cmap="viridis")
        axes.set(xticks=[], yticks=[])
        if directions > 1:
            axes.set_title(DIRECTIONS[direction] if directions == len(DIRECTIONS) else str(direction), fontsize=10)
        _label(axes, grid.marks, cells[..., direction], (low, high), min(10.0, 18 * cell))
    figure.colorbar(image, ax=figure.axes, shrink=0.9, aspect=8 * size[1] ** 0.7)
    figure.suptitle(title, parse_math=False, wrap=True)
    save_figure(figure, path)


def _label(axes: Any, marks: Marks, cells: np.ndarray, limits: tuple[float, float], size: float) -> None:
    from matplotlib.patches import Rectangle

    centred = {"ha": "center", "va": "center", "fontsize": size, "in_layout": False}
    for (row, column), name in marks.items():
        if name == "wall":
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, color="0.6", linewidth=0, antialiased=False))
        else:
            axes.text(column, row, name, **centred)
    for (row, column), value in np.ndenumerate(cells) if cells.size <= _MOST_NUMBERED else ():
        if not np.isnan(value):
            colour = "black" if value > sum(limits) / 2 else "white"
            axes.text(column, row, cell_text(value, max(map(abs, limits))), color=colour, **centred)


def cell_text(value: float, largest: float) -> str:
    """With the decimals that give the map's `largest` value two or three digits."""
    if not 1e-3 <= largest < 1e5:
        return f"{value:z.1g}"
    decimals = (largest < 100) + (largest < 10) + (largest < 0.1) + (largest < 0.01)
    return f"{value:z.{decimals}f}"


def save_figure(figure: Any, path: Path) -> None:
    """The uploader and the web page read the folder at any moment, so an image appears only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with provisional.replacing(path) as partial:
        figure.savefig(partial, format=path.suffix.lstrip("."), dpi=100)
