"""The stage that fits a reward to ranked games."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

import runner
from runner import Schedule, setting
from runner.toolkit import Adam

from .learned import correlation, known
from .network import Ensemble
from .preferences import RankedGames, hold_out, preference_loss, ranking_accuracy

_REPORTS = 20


@dataclass
class FitSettings:
    updates: int = setting(300, "Gradient steps of the fit.", low=1)
    lr: Schedule = setting("linear:1e-3:0", "Their learning rate.", low=0, initial=True)
    pairs: int = setting(16, "Pairs that each network sees in a gradient step.", low=1, high=4096)
    whole: float = setting(
        0.5, "The share of pairs that are whole games. The rest are snippets.", low=0, high=1, initial=True
    )
    snippet: int = setting(50, "Steps in a snippet of a pair's longer game. The other gives the same fraction.", low=1)
    smoothing: float = setting(5.0, "The weight of the reward's variance over steps in the loss.", low=0, initial=True)
    held_out: float = setting(
        0.2, "The share of games that is only used to check the fit.", low=0, high=0.9, initial=True
    )


class Fit(runner.Trainer):
    """Each step is one gradient step of every network, on pairs of its own. `adopt` gets the offset and the unit."""

    transient = ("ensemble", "games", "adopt")
    offline = True
    settings: FitSettings

    def __init__(
        self,
        settings: FitSettings,
        ensemble: Ensemble,
        games: Sequence[dict[str, np.ndarray]],
        rank: np.ndarray,
        adopt: Callable[[float, float], None],
        context: runner.Context,
        stage: runner.Stage,
    ) -> None:
        super().__init__(settings, stage, context)
        self.ensemble, self.adopt = ensemble, adopt
        self.games = RankedGames(games, rank, hold_out(rank, settings.held_out, self.rng), ensemble.actions)
        # The ranking says nothing of a number that the games never vary, so the reward must not depend on it.
        ensemble.calibrate(self.games.observation[self.games.fitted], self.games.action[self.games.fitted], unvaried=0)
        self.optimiser = Adam(ensemble)

    def advance(self) -> None:
        stage = self.stage
        stage.learn_offline(self.context.behaviour, self.update)
        if stage.progress >= 1:
            self.finish()
        elif not stage.counters.steps % max(1, self.settings.updates // _REPORTS):
            self.report(self.scores())

    def update(self) -> dict[str, float]:
        settings, games = self.settings, self.games
        losses, misfit = [], 0.0
        for member in self.ensemble.members:
            rows, counts = games.draw(settings.pairs, settings.whole, settings.snippet, self.rng)
            reward = member(self.ensemble.inputs(games.observation[rows], games.action[rows]))
            loss = preference_loss(self.context.tensor(counts[0] - counts[1]) @ reward)
            # Without this, a few games are told apart by their accidents. It leaves the offset free.
            share = self.context.tensor(counts.sum((0, 1)) / counts.sum())
            losses.append(loss + settings.smoothing * share @ (reward - share @ reward).square())
            misfit += loss.item() / len(self.ensemble.members)
        total = torch.stack(losses).sum()
        if not total.isfinite():
            raise runner.RunError(f"The reward's loss is {total.item()}. Lower reward.trex.lr.")
        self.optimiser.minimise(total, settings.lr(self.stage.progress))
        return {"reward/trex/loss": misfit}

    def scores(self) -> np.ndarray:
        return self.ensemble.scores(self.games.observation, self.games.action).mean(0)

    def report(self, reward: np.ndarray) -> dict[str, float]:
        games, returns = self.games, self.games.returns(reward)
        fitted = ~games.held
        measures = {
            "accuracy": ranking_accuracy(returns[fitted], games.rank[fitted], fitted[fitted]),
            "held_out_accuracy": ranking_accuracy(returns, games.rank, games.held),
            "demo_correlation": correlation(returns, games.true_returns),
        }
        self.stage.average({f"reward/trex/{key}": value for key, value in known(measures).items()})
        self.stage.write_means()
        return known(measures)

    def finish(self) -> None:
        """Fix the offset and the scale, over the steps that were fitted.

        Where games differ in length, the ranking has set the offset, which says whether to hurry or to last. Where
        they do not, it is arbitrary, and the mean is made 0. Then the root mean square is made 1.
        """
        games, scores = self.games, self.scores()
        fitted = scores[games.fitted].astype(np.float64)
        offset = 0.0 if games.lengths_differ else float(fitted.mean())
        unit = float(np.sqrt(np.mean((fitted - offset) ** 2)))
        if not 1e-9 < unit < np.inf:
            raise runner.RunError(
                "The fitted reward is the same everywhere: nothing that it sees tells the ranked games apart.\n"
                "Rank games that differ more. If they differ only in their actions, set reward.trex.actions=true"
            )
        measures = self.report(scores - offset)
        self.adopt(offset, unit)
        held = int(games.held.sum())
        facts = {"games": len(games.rank), "held_out": held, "offset_from_ranking": games.lengths_differ}
        self.context.note("reward_fits", behaviour=self.context.behaviour, **facts, **measures)
        checked = measures.get("held_out_accuracy")
        check = "No game was held out" if checked is None else f"Of pairs with a held-out game, {checked:.0%}"
        runner.tell(
            f"The learned reward orders {measures['accuracy']:.0%} of the pairs of games as the ranking does. {check}."
        )
