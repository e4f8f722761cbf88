"""From a batch to every demon's targets, as arrays `[row, demon]`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import runner
from runner.toolkit import Batch

from .declarations import KINDS, distinct
from .heads import Heads
from .returns import corrected_errors


class Terms(NamedTuple):
    """One step of each demon's Bellman equation. `error` is cumulant + continuation × next_value − prediction."""

    prediction: np.ndarray
    cumulant: np.ndarray
    continuation: np.ndarray
    next_value: np.ndarray
    error: np.ndarray


class Parts(runner.Stateful):
    """The demons' parts of one kind. Each is made once, and all of one class are asked in one call."""

    def __init__(self, selections: Sequence[runner.Selection], context: runner.Context) -> None:
        chosen = distinct(selections)
        numbers = {id(selection): number for number, selection in enumerate(chosen)}
        self.parts = [context.child(number).build(selection) for number, selection in enumerate(chosen)]  # type: ignore[arg-type]
        self.of_demon = np.array([numbers[id(selection)] for selection in selections])

    def __getitem__(self, demon: int) -> Any:
        return self.parts[self.of_demon[demon]]

    def where(self, test: Callable[[Any], Any]) -> np.ndarray:
        """Which demons' parts pass a test."""
        return np.array([bool(test(part)) for part in self.parts])[self.of_demon]

    def ask(
        self, batch: Batch, demons: np.ndarray, rest: float = 0.0, within: tuple[float, float] | None = None
    ) -> Any:
        """`[row, demon]` for these demons, and `rest` for the others."""
        classes: dict[type[Any], list[int]] = {}
        for number in np.unique(self.of_demon[demons]).tolist():
            classes.setdefault(type(self.parts[number]), []).append(number)
        blocks, order = [np.full((len(batch), 1), rest, np.float32)], [len(self.parts)]
        for cls, numbers in classes.items():
            block = np.asarray(cls.together([self.parts[number] for number in numbers], batch), np.float32)
            fits = np.isfinite(block) if within is None else (block >= within[0]) & (block <= within[1])
            if not fits.all():
                row, column = np.argwhere(~fits)[0]
                wanted = "finite" if within is None else f"from {within[0]:g} to {within[1]:g}"
                raise self.parts[numbers[column]].refusal(f"gave {block[row, column]:g}, and must be {wanted}.")
            blocks.append(np.broadcast_to(block, (len(batch), len(numbers))))
            order += numbers
        columns = np.zeros(len(self.parts) + 1, np.int64)
        columns[order] = np.arange(len(order))
        return np.concatenate(blocks, 1).take(columns[self.of_demon] * demons, 1)


class Questions(runner.Stateful):
    """The cumulants, continuations and policies of a horde whose outputs are `heads`."""

    transient = ("heads",)

    def __init__(self, heads: Heads, context: runner.Context, correction: bool = True) -> None:
        self.heads, self.correction = heads, correction
        self.cumulants, self.continuations, self.policies = (
            Parts([getattr(demon, kind) for demon in heads.demons], context) for kind in KINDS
        )
        declared = [demon.declared for demon in heads.demons]
        self.scale = np.array([it.scale for it in declared], np.float32)
        self.n_step = np.array([it.n_step or 0 for it in declared])
        self.trace = np.array([(1 if it.n_step else 0.9) if it.trace is None else it.trace for it in declared], "f4")
        self.is_off_policy = self.policies.where(lambda part: part.follows == "itself")
        self.reads_errors = self.cumulants.where(lambda part: part.reads)
        for part in self.cumulants.parts:
            for name in part.reads:
                if name not in heads.index:
                    hint = runner.suggest(name, heads.index) or " Name one of the same horde."
                    raise part.refusal(f"reads the error of {name!r}, which is no demon.{hint}")
                if self.reads_errors[heads.index[name]]:
                    raise part.refusal(f"reads the error of {name}, which reads errors itself. Name another demon.")

    def terms(self, batch: Batch, outputs: np.ndarray, next_outputs: np.ndarray) -> Terms:
        heads, everyone = self.heads, np.ones(len(self.scale), bool)
        prediction, next_value = heads.predictions(outputs, batch.action), heads.values(next_outputs, batch.next_mask)
        continuation = self.continuations.ask(batch, everyone, within=(0, 1))
        continuation[batch.terminated] = 0
        cumulant = self.cumulants.ask(batch, ~self.reads_errors) * self.scale
        error = cumulant + continuation * next_value - prediction
        if self.reads_errors.any():
            names = {name for part in self.cumulants.parts for name in part.reads}
            batch.td_errors = {name: error[:, heads.index[name]] for name in names}  # type: ignore[attr-defined]
            surprise = self.cumulants.ask(batch, self.reads_errors) * self.scale
            cumulant, error = cumulant + surprise, error + surprise
        return Terms(prediction, cumulant, continuation, next_value, error)

    def targets(
        self, batch: Batch, outputs: np.ndarray, next_outputs: np.ndarray, sequences: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each demon's return and TD error. A row is continued `sequences` rows on, unless `batch.last` marks it."""
        terms = self.terms(batch, outputs, next_outputs)
        error, decay = terms.error, terms.continuation * self.trace
        decay[batch.last] = 0
        if self.correction and self.is_off_policy.any():
            ratio = self._ratio(batch)
            error = error * ratio
            decay *= np.minimum(ratio, 1, out=ratio)
        if self.correction and self.heads.is_control.any():
            # Watkins's Q(λ): a control demon's return stops where the behaviour leaves its greedy action.
            best = self.heads.options(outputs, batch.mask).argmax(1)
            decay[:-sequences, self.heads.controls] *= (best == batch.action[:, None])[sequences:]
        shape = (-1, sequences, len(self.scale))
        advantage = corrected_errors(error.reshape(shape), decay.reshape(shape), self.n_step)
        return terms.prediction + advantage.reshape(error.shape), terms.error

    def _ratio(self, batch: Batch) -> np.ndarray:
        """ρ = π(a | s) / μ(a | s), and 1 for demons that need none."""
        if "log_prob" not in batch.columns or np.isnan(batch.log_prob).any():
            raise self.policies[int(self.is_off_policy.argmax())].refusal(
                "is learned off-policy, and this agent does not say how likely its actions are.\n"
                "Use policy: behaviour, or an agent that samples its actions, such as ppo or sac."
            )
        ratio = self.policies.ask(batch, self.is_off_policy, rest=1, within=(0, float(np.finfo(np.float32).max)))
        return np.divide(ratio, np.exp(batch.log_prob)[:, None], out=ratio, where=self.is_off_policy)
