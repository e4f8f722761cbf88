"""Any of torch's optimisers and schedulers, behind the interface of the toolkit's Adam."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from runner.core.errors import RunError
from runner.toolkit.adam import Adam
from runner.toolkit.gradients import pass_back
from runner.toolkit.ranks import all_mean
from runner.toolkit.scalars import Loss


class TorchOptimiser:
    """`optimiser` was made with the rate `base_lr`. A step's rate is its `lr` times what `scheduler` has made of that.

    So with a constant `lr` the scheduler acts as it does in plain torch, and with a schedule the two multiply.
    """

    def __init__(
        self, optimiser: torch.optim.Optimizer, scheduler: LRScheduler | None, base_lr: float, max_norm: float | None
    ) -> None:
        self.optimiser, self.scheduler, self.base_lr, self.max_norm = optimiser, scheduler, base_lr, max_norm
        self.parameters: list[Tensor] = [it for group in optimiser.param_groups for it in group["params"]]
        #: The number of steps taken.
        self.steps = 0
        #: The rate and the loss of each step since the scheduler's last.
        self.rates: list[float] = []
        self._losses: list[Any] = []

    def minimise(self, loss: Tensor, lr: float) -> None:
        """Take one step down the gradient of `loss`, whose norm is first cut to `max_norm`."""
        value, seeds = Loss.of(loss).closed()
        self.optimiser.zero_grad()
        pass_back(seeds, [it for it in self.parameters if it.requires_grad], None)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.max_norm or math.inf)
        # Nothing is read back from a GPU. There a NaN shows in the update's metrics, and in the weights.
        if self.parameters[0].is_cpu and not math.isfinite(norm + value):
            raise RunError(
                f"The loss ({float(value):g}) or its gradient (norm {float(norm):g}) is not finite.\n"
                "Lower updater.lr, or scale the env's rewards and observations."
            )
        groups = self.optimiser.param_groups
        scheduled = [group["lr"] for group in groups]
        for group in groups:
            group["lr"] = lr * (group["lr"] / self.base_lr)
        if self.scheduler is not None:
            self.rates.append(float(groups[0]["lr"]))
            self._losses.append(value)
        self.optimiser.step()
        # Most schedulers work out each rate from the one before.
        for group, rate in zip(groups, scheduled, strict=True):
            group["lr"] = rate
        self.steps += 1

    def step_scheduler(self) -> None:
        """One that needs a metric is given the mean loss since its last step."""
        losses, self._losses, self.rates = self._losses, [], []
        if isinstance(self.scheduler, ReduceLROnPlateau):
            if losses:
                self.scheduler.step(all_mean(float(sum(losses) / len(losses))))
        elif self.scheduler is not None:
            # A delayed policy's optimiser has not stepped yet when its scheduler first does.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
                try:
                    self.scheduler.step()
                except ValueError as error:
                    raise RunError(f"updater.scheduler, which steps once after each update, failed: {error}") from error

    def state_dict(self) -> dict[str, Any]:
        scheduler = None if self.scheduler is None else self.scheduler.state_dict()
        own = {"steps": self.steps, "base_lr": self.base_lr}
        return own | {"optimiser": self.optimiser.state_dict(), "scheduler": scheduler}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.base_lr = state["steps"], state["base_lr"]
        self.optimiser.load_state_dict(state["optimiser"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])


#: What `Updater.make_optimiser` gives.
Optimiser = Adam | TorchOptimiser
