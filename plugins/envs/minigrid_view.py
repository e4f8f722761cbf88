"""What a MiniGrid agent sees, bit for bit, without MiniGrid's copying and turning of the grid at every step."""

import functools
import operator
from typing import Any

import numpy as np
from minigrid.core.constants import DIR_TO_VEC, OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.world_object import Wall
from minigrid.minigrid_env import MiniGridEnv

_REPLACED = ("gen_obs", "gen_obs_grid", "get_view_exts", "get_pov_render")
_OUTSIDE = Wall()
_UNSEEN, _EMPTY = (bytes([OBJECT_TO_IDX[name], 0, 0]) for name in ("unseen", "empty"))
_UP = 3


def speed_up(env: Any) -> None:
    """What an env does in a way of its own is left as it is."""
    if type(env).step.__module__.startswith("minigrid."):
        env.step = functools.partial(_step, env.step)
    if all(getattr(getattr(env, name, None), "__func__", None) is getattr(MiniGridEnv, name) for name in _REPLACED):
        env.gen_obs = functools.partial(_symbols, env)
        env.get_pov_render = functools.partial(_pixels, env)


def _step(step: Any, action: Any) -> Any:
    """MiniGrid compares the action with each member of an enum, which is slow for a NumPy integer."""
    return step(int(action) if isinstance(action, np.integer) else action)


def _symbols(env: Any) -> dict[str, Any]:
    if type(env.grid) is not Grid:
        return MiniGridEnv.gen_obs(env)
    size, (cells, visible) = env.agent_view_size, _view(env)
    codes = [
        (_EMPTY if cell is None else bytes(cell.encode())) if seen else _UNSEEN
        for cell, seen in zip(cells, visible, strict=True)
    ]
    image = np.ndarray((size, size, 3), np.uint8, bytearray().join(codes))
    return {"image": image, "direction": env.agent_dir, "mission": env.mission}


def _pixels(env: Any, tile_size: int) -> np.ndarray:
    if type(env.grid) is not Grid:
        return MiniGridEnv.get_pov_render(env, tile_size)
    size, (cells, visible) = env.agent_view_size, _view(env)
    own = _own_cell(size)
    tiles = [
        Grid.render_tile(cell if seen else None, _UP if index == own else None, bool(seen), tile_size)
        for index, (cell, seen) in enumerate(zip(cells, visible, strict=True))
    ]
    image = np.array(tiles, np.uint8).reshape(size, size, tile_size, tile_size, 3)
    return image.transpose(1, 2, 0, 3, 4).reshape(size * tile_size, size * tile_size, 3)


def _view(env: Any) -> tuple[list[Any], bytes]:
    """The cells in front of the agent, column by column, and which of them it sees. Its own holds what it carries."""
    grid, size, (x, y) = env.grid, env.agent_view_size, env.agent_pos
    cells = list(_window(grid.width, grid.height, int(x), int(y), int(env.agent_dir), size)([*grid.grid, _OUTSIDE]))
    if env.see_through_walls:
        visible = b"\1" * len(cells)
    else:
        visible = _visible(bytes([cell is not None and not cell.see_behind() for cell in cells]), size)
    cells[_own_cell(size)] = env.carrying or None
    return cells, visible


def _own_cell(size: int) -> int:
    return size // 2 * size + size - 1


@functools.lru_cache(1 << 12)
def _window(width: int, height: int, x: int, y: int, direction: int, size: int) -> Any:
    """Picks the view from a grid's cells, after which stands one more for all that lies outside."""
    along_x, along_y = DIR_TO_VEC[direction].tolist()
    places = [
        (x + ahead * along_x - right * along_y, y + ahead * along_y + right * along_x)
        for right in range(-(size // 2), size - size // 2)
        for ahead in reversed(range(size))
    ]
    return operator.itemgetter(*(j * width + i if 0 <= i < width and 0 <= j < height else -1 for i, j in places))


@functools.lru_cache(1 << 16)
def _visible(opaque: bytes, size: int) -> bytes:
    """MiniGrid's own answer, which depends only on the cells that block the sight."""
    grid = Grid(size, size)
    grid.grid = [_OUTSIDE if opaque[i * size + j] else None for j in range(size) for i in range(size)]
    return grid.process_vis((size // 2, size - 1)).tobytes()
