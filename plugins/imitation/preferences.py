"""Ranked games as pairs to learn from, and the loss of a reward on those pairs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from runner_plugins.teaching.games import joined


def preference_loss(lead: Tensor) -> Tensor:
    """−mean(log σ(lead)), where `lead` is the preferred return less the other (Bradley and Terry 1952)."""
    return torch.nn.functional.softplus(-lead).mean()


def ranking_accuracy(returns: np.ndarray, rank: np.ndarray, among: np.ndarray) -> float | None:
    """The share of untied pairs with a game in `among` that `returns` puts in order. Equal returns count as half."""
    pairs = (rank[:, None] < rank) & (among[:, None] | among)
    return float(np.mean(np.sign(returns[:, None] - returns)[pairs] + 1) / 2) if pairs.any() else None


def hold_out(rank: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Which games to keep out of the fit: evenly spread from best to worst, and always leaving two ranks."""
    held, count = np.zeros(len(rank), bool), int(share * len(rank))
    for game in ((np.arange(count) + rng.random()) * len(rank) / max(count, 1)).astype(int):
        held[game] = True
        held[game] = len(set(rank[~held])) > 1
    return held


class RankedGames:
    """Games, best first, as the rows that a reward reads. Rows that are alike are kept, and so scored, only once."""

    def __init__(
        self, games: Sequence[dict[str, np.ndarray]], rank: np.ndarray, held: np.ndarray, actions: bool
    ) -> None:
        self.rank, self.held = rank, held
        self.lengths = np.array([len(game["reward"]) for game in games])
        self.starts = self.lengths.cumsum() - self.lengths
        self.true_returns = np.array([game["reward"].sum(dtype=np.float64) for game in games])
        rows = joined(games)
        numbers: dict[bytes, int] = {}
        pairs = zip(rows["next_observation"], rows["action"], strict=True)
        #: For each step of each game, its row of `observation` and `action`.
        self.row = np.array(
            [numbers.setdefault(seen.tobytes() + done.tobytes() * actions, len(numbers)) for seen, done in pairs]
        )
        firsts = np.unique(self.row, return_index=True)[1]
        self.observation, self.action = rows["next_observation"][firsts], rows["action"][firsts]
        #: The rows of the steps that are fitted.
        self.fitted = self.row[np.repeat(~held, self.lengths)]
        self.pairs = np.argwhere((rank[:, None] < rank) & ~held[:, None] & ~held)

    @property
    def lengths_differ(self) -> bool:
        """Whether a constant added to the reward could change the order of a pair that is fitted."""
        return bool(np.diff(self.lengths[self.pairs]).any())

    def returns(self, reward: np.ndarray) -> np.ndarray:
        """Each game's sum of `reward`, which has a value for each row."""
        return np.add.reduceat(reward[self.row], self.starts, dtype=np.float64)

    def draw(self, count: int, whole: float, snippet: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and how often each is in the better and in the worse half of each pair, as `[2, pair, row]`.

        A share `whole` of the pairs are whole games. The others are snippets from anywhere in each, of up to `snippet`
        steps. Both are the same fraction of their games, so on average their returns are in the games' order. Two
        of one length would claim that the better game has the better steps, when it may only have fewer.
        """
        games = self.pairs[rng.integers(len(self.pairs), size=count)].T
        lengths = self.lengths[games]
        fraction = np.where(rng.random(count) < whole, 1, np.minimum(snippet / lengths.max(0), 1))
        spans = np.maximum(np.rint(fraction * lengths).astype(int), 1)
        starts = self.starts[games] + rng.integers(lengths - spans + 1)
        steps = [np.arange(start, start + span) for start, span in zip(starts.flat, spans.flat, strict=True)]
        rows, column = np.unique(self.row[np.concatenate(steps)], return_inverse=True)
        cells = np.repeat(np.arange(2 * count), spans.ravel()) * len(rows) + column
        return rows, np.bincount(cells, minlength=2 * count * len(rows)).reshape(2, count, -1).astype(np.float32)
