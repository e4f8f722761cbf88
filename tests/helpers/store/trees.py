"""Comparing checkpoints, with as little as possible known of how their trees are laid out."""

import json
import re
from collections import Counter

import numpy as np
import safetensors

#: Clocks go on, and the rest is the file's own bookkeeping.
_NOT_STATE = {"seconds", "timers", "label", "origin", "version"}


def read_raw(file):
    """The tree as it lies in the file. No code of Runner's reads it, so no migration can hide a loss."""
    with safetensors.safe_open(file, "np") as opened:
        return json.loads(
            opened.metadata()["tree"],
            object_hook=lambda node: opened.get_tensor(node["$array"]) if "$array" in node else node,
        )


def lost_numbers(before, after, spared=()):
    """The places in `before` with numbers that `after` has less often. Arrays may be moved, split or transposed."""
    places, others = dict(_numbers(before, "")), dict(_numbers(after, ""))
    for place in list(places):
        if places[place] == others.get(place):
            del places[place], others[place]
        elif any(re.search(pattern, place) for pattern in spared):
            del places[place]
    lost = _counted(places.values()) - _counted(others.values())
    return sorted(place for place, numbers in places.items() if not lost.keys().isdisjoint(numbers))


def extra_names(tree, other, place=""):
    """The attributes, fields and keys that `tree` has and `other` lacks in the same place."""
    tree, other = _unwrapped(tree), _unwrapped(other)
    if isinstance(tree, list) and isinstance(other, list):
        return {name for pair in zip(tree, other, strict=False) for name in extra_names(*pair, f"{place}/*")}
    if not (isinstance(tree, dict) and isinstance(other, dict)):
        return set()
    found = set() if "$" in tree else {f"{place}/{key}" for key in tree.keys() - other.keys()}
    for key in tree.keys() & other.keys():
        found |= extra_names(tree[key], other[key], place if "$" in tree else f"{place}/{key}")
    return found


def _unwrapped(node):
    if isinstance(node, dict) and node.get("$") == "shared":
        return _unwrapped(node.get("value"))
    if isinstance(node, dict) and node.get("$") == "dict" and all(isinstance(key, str) for key, _ in node["items"]):
        return _unwrapped(dict(node["items"]))
    return node


def _numbers(tree, place):
    """Zeros are left out, since room that is not yet used may be stored or not."""
    if isinstance(tree := _unwrapped(tree), dict | list):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            if key not in _NOT_STATE:
                yield from _numbers(item, f"{place}/{key}")
    elif isinstance(tree, np.ndarray):
        yield place, tree[(tree != 0) & (tree == tree)].tolist()
    elif isinstance(tree, int | float) and tree and tree == tree:
        yield place, [tree]


def _counted(groups):
    return Counter(number for numbers in groups for number in numbers)
