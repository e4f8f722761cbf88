"""Sharing between the ranks of a distributed run. In one process, each function gives back what it is given."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

if TYPE_CHECKING:
    from runner.system.group import Group

T = TypeVar("T")


class Sharing:
    """The ranks that are observing or updating together just now. Autograd's own threads read it too."""

    group: "Group | None" = None
    #: The rows of this rank's present batch, which are its weight in every mean.
    rows = 1


@contextlib.contextmanager
def sharing(group: "Group", rows: int = 1) -> Iterator[None]:
    Sharing.group, Sharing.rows = group, rows
    try:
        yield
    finally:
        Sharing.group, Sharing.rows = None, 1


def all_gather(value: T) -> list[T]:
    """Each rank's `value`, by rank: numbers, text, NumPy arrays and containers of them."""
    return [value] if Sharing.group is None else Sharing.group.gather("values", value)


def all_mean(value: Any) -> Any:
    """From a number or a tensor that is a mean over this rank's batch, the mean over the batches of all ranks.

    Over several ranks it has no gradient.
    """
    if Sharing.group is None:
        return value
    if not isinstance(value, Tensor):
        return all_mean(torch.tensor(value, dtype=torch.float64, device="cpu")).item()
    flat = value.detach().reshape(-1).clone()
    Sharing.group.average("mean", flat, Sharing.rows)
    return flat.view(value.shape)


def average_gradient(flat: Tensor) -> None:
    if Sharing.group is not None:
        Sharing.group.average("gradient", flat, Sharing.rows)


def cuts(count: int, size: int) -> list[int]:
    """Where minibatches of `size` begin among `count` rows, and the end. All ranks get as many, and none empty."""
    if Sharing.group is None:
        return [*range(0, count, size), count]
    counts, sizes = zip(*Sharing.group.gather("batch sizes", (count, size)), strict=True)
    total = sum(counts)
    joint_size = max(sum(sizes), -(-total // min(counts)))
    return [*(start * count // total for start in range(0, total, joint_size)), count]
