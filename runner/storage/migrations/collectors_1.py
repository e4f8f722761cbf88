"""Format 1 kept a collector's players and rows as an object each. Format 2 keeps arrays, with a row for each slot.

Format 1's words are kept here: a seat is a player, a table holds a behaviour's rows, and a role is an actor.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

_COLLECTOR = {"seats", "tables", "tally", "copies"}


def with_batched_collectors(tree: Any) -> Any:
    """`tree` is one captured state. A pool's holds its workers', each captured once more."""
    values = {node["label"]: node["value"] for node in _nodes(tree) if node.get("$") == "shared" and "value" in node}
    # What a collector shared, it only read.
    inner = (node for outer in _nodes(tree) if _is_collector(outer) or _is_workers(outer) for node in _nodes(outer))
    labels = {node["label"] for node in inner if node.get("$") == "shared"}

    def converted(node: Any, converting: bool = True) -> Any:
        if isinstance(node, list):
            return [converted(item, converting) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get("$") == "shared" and node["label"] in labels:
            return converted(values[node["label"]], converting)
        if converting and _is_workers(node):
            return _escaped(with_batched_collectors(_unescaped(converted(node, False))))
        if converting and _is_collector(node):
            return _collector(converted(node, False))
        return {key: converted(item, converting) for key, item in node.items()}

    return converted(tree)


def with_slots_as_arrays(node: dict[str, Any]) -> dict[str, Any]:
    """A replay's latest frames, and a stage's episodes that wait for their row."""
    if node.keys() == {"rings", "numbers", "written", "latest"}:
        known = dict(node["latest"].get("items", ()))
        latest = np.full((max(known, default=-1) + 1, node["numbers"].shape[1] - 1), -1)
        for slot, frames in known.items():
            latest[slot] = frames
        return node | {"latest": latest}
    return node | {"episode_logs": {}} if node.keys() >= {"advances", "log_cadence", "unwritten"} else node


def _is_collector(node: dict[str, Any]) -> bool:
    return node.keys() >= _COLLECTOR


def _is_workers(node: dict[str, Any]) -> bool:
    """Whether it is a collector's whole captured state, captured again."""
    state = dict(node["items"]).get("state") if node.get("$") == "dict" and ["$", "object"] in node["items"][:1] else {}
    return isinstance(state, dict) and _is_collector(state)


def _collector(old: dict[str, Any]) -> dict[str, Any]:
    seats = [[(name, it["fields"]) for name, it in _pairs(copy)] for copy in old["seats"]]
    tables = {name: it["fields"] for name, it in _pairs(old["tables"])}
    slots = {name: {"stand_in": False, "width": len(it["rows"]), "free": it["free"]} for name, it in tables.items()}
    everyone = [seat for copy in seats for _, seat in copy]
    for seat in (it for it in everyone if it["role"] not in tables):
        own = slots.setdefault(seat["role"], {"stand_in": True, "width": 0, "free": []})
        seat["slot"], own["width"] = own["width"], own["width"] + 1
    actors = {
        name: _actor([it for it in everyone if it["role"] == name], own["width"], tables.get(name))
        for name, own in slots.items()
    }
    tally, copies = old["tally"]["fields"], old["copies"]
    if isinstance(copies, dict) and "position" in copies:
        simulator = _vector([dict(copy).get("default") for copy in seats], tally, copies)
    else:
        simulator = {
            "players": [_mapping({name: _player(seat) for name, seat in copy}) for copy in seats],
            "slots": _mapping({name: _record("Slots", "runner.envs.turns", it) for name, it in slots.items()}),
            "episodes": old["episodes"],
            "ended": tally["episodes"],
            **{key: tally[key] for key in ("total", "steps", "stood_in")},
            "copies": copies,
        }
    buffers = _mapping({name: _buffer(table) for name, table in tables.items()})
    kept = {"rng": old["rng"], "env": old["env"]}
    return kept | {"actors": _mapping(actors), "buffers": buffers, "simulator": simulator}


def _player(seat: dict[str, Any]) -> dict[str, Any]:
    fields = {key: seat[key] for key in ("turn", "slot", "total_reward", "length")}
    return _record("Player", "runner.envs.turns", fields | {"actor": seat["role"], "acted": seat["choice"] is not None})


def _actor(seats: list[dict[str, Any]], width: int, table: dict[str, Any] | None) -> dict[str, Any]:
    chosen = {seat["slot"]: seat["choice"]["items"] for seat in seats if seat["choice"] is not None}
    names = table["choice_names"]["items"] if table and chosen else []
    choice = {name: _by_slot({at: it[index] for at, it in chosen.items()}, width) for index, name in enumerate(names)}
    memory = _by_slot({seat["slot"]: seat["memory"] for seat in seats}, width)
    return _record("ActorState", "runner.training.collector", {"memory": memory, "choice": choice})


def _buffer(table: dict[str, Any]) -> dict[str, Any]:
    lengths, names = np.array([len(rows) for rows in table["rows"]]), table["choice_names"]["items"]
    rows = [_row(row["items"], names) for slot in table["rows"] for row in slot]
    columns, valid = {}, np.arange(lengths.max(initial=0)) < lengths[:, None]
    for name in dict.fromkeys(name for row in rows for name in row):
        flat = _by_slot({index: row.get(name) for index, row in enumerate(rows)}, len(rows), _absent(name))
        columns[name] = np.zeros((*valid.shape, *flat.shape[1:]), flat.dtype)
        columns[name][valid] = flat
    for name in [it for it in columns if _absent(it)]:
        other = name.removeprefix("next_") if name.startswith("next_") else f"next_{name}"
        columns.setdefault(other, np.full_like(columns[name], _absent(name)))
    return {"columns": columns, "count": table["count"], "lengths": lengths if rows else None}


def _row(parts: list[Any], names: list[str]) -> dict[str, Any]:
    before, choice, after = parts[0]["fields"], parts[1], parts[2]["fields"]
    row = {"first": before["first"], "reward": np.float32(after["reward"]), "terminated": after["terminated"]}
    row["truncated"] = after["truncated"] and not after["terminated"]
    row |= dict(zip(names, choice["items"], strict=False))
    for prefix, turn in (("", before), ("next_", after)):
        row |= {prefix + key: it for key, it in _seen(turn).items()}
    return row


def _seen(turn: dict[str, Any]) -> dict[str, Any]:
    seen = {"observation": turn["observation"], **{f"info/{key}": it for key, it in _pairs(turn["extras"] or {})}}
    return seen if turn["mask"] is None else seen | {"mask": turn["mask"]}


def _vector(seats: list[Any], tally: dict[str, Any], copies: dict[str, Any]) -> dict[str, Any]:
    """A copy had no player between the end of an episode and the step that reset it."""
    resetting, position = np.array([seat is None for seat in seats]), copies["position"]
    seen = {copy: _seen(seat["turn"]["fields"]) for copy, seat in enumerate(seats) if seat}
    columns = {
        key: _by_slot({copy: it.get(key) for copy, it in seen.items()}, len(seats), _absent(key))
        for key in dict.fromkeys(key for it in seen.values() for key in it)
    }
    fields = ("total_reward", "length", "terminated", "step", "copy", "number")
    ended = {key: np.array([it["fields"][key] for it in tally["episodes"]]) for key in fields}
    ended_arrays = _record("EpisodeArrays", "runner.envs.episodes", {"behaviour": "default", **ended})
    counts = {
        "numbers": np.array(position["episodes"]) + resetting,
        "total": np.array([seat["total_reward"] if seat else 0.0 for seat in seats]),
        "length": np.array([seat["length"] if seat else 0 for seat in seats]),
        "counted": tally["total"],
        "ended": [ended_arrays] if tally["episodes"] else [],
    }
    return {
        "seeded_at": position["seeded_at"],
        "observation": columns.pop("observation", np.zeros((), np.uint8)),
        "extras": columns,
        "first": np.array([bool(seat and seat["turn"]["fields"]["first"]) for seat in seats]),
        "resetting": resetting,
        "left_out": None,
        "statistics": counts,
        "batch": copies["batch"],
    }


def _absent(column: str) -> Any:
    """A missing mask allows everything, and a missing value of `info` is NaN."""
    return np.nan if "info/" in column else column.endswith("mask")


def _by_slot(values: dict[int, Any], width: int, absent: Any = 0) -> Any:
    """One array from these rows, or None if there are none."""
    rows = {slot: _array(it) for slot, it in values.items() if it is not None}
    if not rows:
        return None
    like = next(iter(rows.values()))
    whole = np.full((width, *like.shape), absent, like.dtype)
    for slot, row in rows.items():
        whole[slot] = row
    return whole


def _array(node: Any) -> np.ndarray:
    node = node["value"] if isinstance(node, dict) else node
    return np.asarray(node.read() if hasattr(node, "read") else node)


def _record(name: str, module: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {"$": "record", "type": name, "package": "runner", "origin": zlib.crc32(module.encode()), "fields": fields}


def _pairs(node: dict[str, Any]) -> Any:
    return node["items"] if node.get("$") == "dict" else node.items()


def _mapping(values: dict[Any, Any]) -> dict[str, Any]:
    plain = all(isinstance(key, str) and not key.startswith("$") for key in values)
    return values if plain else {"$": "dict", "items": [list(pair) for pair in values.items()]}


def _unescaped(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_unescaped, node))
    return {key: _unescaped(it) for key, it in _pairs(node)} if isinstance(node, dict) else node


def _escaped(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_escaped, node))
    return _mapping({key: _escaped(it) for key, it in node.items()}) if isinstance(node, dict) else node


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        if isinstance(item, dict | list):
            yield from _nodes(item)
