"""Reading the episodes of a Minari storage: each of them whole, and no more of it than is wanted."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .games import MASK, Play

HDF5_FILE = "main_data.hdf5"


def read_play(storage: Any, index: int) -> Play:
    episode = next(storage.get_episodes([index])) if storage.FORMAT == "hdf5" else _arrow_episode(storage, index)
    count, masks = len(episode["rewards"]), (episode["infos"] or {}).get(MASK, ())
    return Play(
        [_item(episode["observations"], time) for time in range(count + 1)],
        [_item(episode["actions"], time) for time in range(count)],
        np.ravel(episode["rewards"]).tolist(),
        list(masks) if len(masks) == count + 1 else [],
        bool(episode["terminations"][-1]),
    )


def read_outcome(storage: Any, index: int) -> tuple[list[float], bool]:
    """An episode's rewards, and whether it terminated. Its observations are not decoded."""
    names = ["rewards", "terminations"]
    if storage.FORMAT == "hdf5":
        import h5py

        with h5py.File(storage.data_path / HDF5_FILE, "r") as file:
            rewards, ends = (file[f"episode_{index}/{name}"][()] for name in names)
    else:
        rewards, ends = (np.asarray(column)[:-1] for column in _table(storage, index, names).columns)
    return np.ravel(rewards).tolist(), bool(ends[-1])


def stamp(data: Path, indices: Iterable[int]) -> tuple[Any, ...]:
    """What changes when any file of these episodes does."""
    files = [data / "metadata.json", data / HDF5_FILE]
    files += [file for index in indices for file in sorted((data / str(index)).glob("*"))]
    stats = {str(file): file.stat() for file in files if file.exists()}
    return tuple((name, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for name, it in stats.items())


def _arrow_episode(storage: Any, index: int) -> dict[str, Any]:
    """Minari's own reader takes a file's first record batch, of 32,768 rows, for the whole episode."""
    from minari.dataset._storages.arrow_storage import _decode_space

    table = _table(storage, index)
    column = {name: table[name].combine_chunks() for name in table.column_names}
    masked = "infos" in column and MASK in [field.name for field in column["infos"].type]
    return {
        "observations": _decode_space(storage.observation_space, column["observations"], storage.jpeg_encoding),
        # The last row has only an observation.
        "actions": _decode_space(storage.action_space, column["actions"][:-1], storage.jpeg_encoding),
        "rewards": np.asarray(column["rewards"])[:-1],
        "terminations": np.asarray(column["terminations"])[:-1],
        "infos": {MASK: np.stack(column["infos"].field(MASK).to_numpy(zero_copy_only=False))} if masked else {},
    }


def _table(storage: Any, index: int, columns: list[str] | None = None) -> Any:
    import pyarrow.dataset

    folder, others = storage.data_path / str(index), ["_", ".", "metadata.json"]
    return pyarrow.dataset.dataset(folder, format=storage.FORMAT, ignore_prefixes=others).to_table(columns)


def _item(columns: Any, time: int) -> Any:
    if isinstance(columns, dict):
        return {key: _item(inner, time) for key, inner in columns.items()}
    return tuple(_item(inner, time) for inner in columns) if isinstance(columns, tuple) else columns[time]
