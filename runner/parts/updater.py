"""An updater turns steps into new weights. Reward signals and auxiliary losses plug into it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, SupportsFloat, TypeVar, get_args, get_origin

import numpy as np
from torch import Tensor

from runner.core.constructors import Constructor, constructor_in
from runner.core.errors import RunError
from runner.core.schedules import Schedule
from runner.core.settings import setting
from runner.core.stateful import Stateful
from runner.core.steps import Steps
from runner.parts.agent import Agent, NetworkSettings
from runner.parts.base import Context, Part
from runner.parts.critics import critic_options
from runner.parts.optimising import make_optimiser
from runner.parts.protocols import NAMES, AgentProtocol
from runner.toolkit import ActionCritics, Batch, ValueCritic
from runner.toolkit.optimisers import Optimiser, TorchOptimiser
from runner.toolkit.scalars import zero

if TYPE_CHECKING:
    from runner.parts.config import Selection
    from runner.parts.stages import StagePlan

AgentT = TypeVar("AgentT", bound=AgentProtocol)


class Learner(Part, Generic[AgentT]):
    """A part that serves one agent and sees its steps. `progress` is the share of the budget that is spent."""

    transient: ClassVar[tuple[str, ...]] = ("agent",)
    split_over_ranks: ClassVar[tuple[str, ...]] = ("batch_size", "buffer_size")

    def __init__(self, settings: Any, agent: AgentT, context: Context) -> None:
        super().__init__(settings, context)
        self.agent = agent

    @property
    def progress(self) -> float:
        return self.agent.progress

    def observe(self, steps: Steps) -> None:
        """Take in new steps."""


class RewardSignal(Learner[Agent]):
    """A reward for each row of a batch. It is asked when the batch is drawn, so replayed rewards are never stale."""

    @dataclass
    class Settings:
        weight: float = setting(1.0, "Its factor in the sum of the reward signals.")

    #: Whether it is the env's reward, is learned to take that one's place, or is added to either.
    source: ClassVar[Literal["env", "learned", "intrinsic"]] = "intrinsic"

    def __call__(self, batch: Batch) -> np.ndarray:
        raise NotImplementedError

    def attach_signals(self, signals: Mapping[str, RewardSignal]) -> None:
        """Called once the updater's reward signals are made, for one that builds on the others."""

    def update(self) -> Mapping[str, float]:
        """Learn, after each update of the agent. Returns metrics."""
        return {}

    def stages(self) -> Sequence[StagePlan]:
        """Stages to run before training."""
        return ()


class AuxiliaryLoss(Learner[Agent]):
    """Owns its heads and adds a loss to the updater's own, before the one optimiser step."""

    @dataclass
    class Settings:
        weight: float = setting(1.0, "Its factor in the updater's loss.", low=0)

    @classmethod
    def trains_encoder(cls, selection: Selection) -> str:
        """What in it exists to shape the agent's encoder, in words for an updater that must refuse that."""
        return ""

    def attach(self, updater: Updater) -> None:
        """Called once the updater is made, for a loss that uses its critic or its rewards."""

    def loss(self, batch: Batch, features: Tensor) -> Tensor:
        """`features` are the agent's, for `batch`. An on-policy batch has any `extras` that `observe` added."""
        raise NotImplementedError

    def update(self) -> Mapping[str, float]:
        """Called after each update of the agent. Returns metrics."""
        return {}


class Rewards(Stateful):
    """The weighted sum of the selected reward signals."""

    def __init__(self, parts: dict[str, RewardSignal]) -> None:
        self.parts = parts
        for signal in parts.values():
            signal.attach_signals(parts)

    def __call__(self, batch: Batch) -> np.ndarray:
        total: Any = None
        for name, signal in self.parts.items():
            reward = signal(batch)
            # On a GPU a look would wait for the device. There a NaN shows in the loss.
            if not (signal.takes_tensors and isinstance(reward, Tensor)):
                reward = np.asarray(reward, np.float32)
                if 0 in np.isfinite(reward).tobytes():
                    raise RunError(f"The reward signal {name} gave NaN or infinity.")
            weighted = reward if signal.settings.weight == 1 else reward * signal.settings.weight
            total = weighted if total is None else total + weighted
        return batch.reward * 0 if total is None else total


class AuxiliaryLosses(Stateful):
    """The weighted sum of the selected auxiliary losses. Give it to the optimiser, which then trains their heads."""

    def __init__(self, parts: dict[str, AuxiliaryLoss]) -> None:
        self.parts = parts

    def parameters(self) -> Iterator[Tensor]:
        for part in self.parts.values():
            yield from part.parameters()

    def __call__(self, batch: Batch, features: Tensor) -> Tensor:
        total: Tensor = zero()
        for part in self.parts.values():
            total = total + part.loss(batch, features) * part.settings.weight
        return total


class Updater(Learner[AgentT]):
    """A subclass implements `update`. By default it is called once for each Steps, which it finds in `self.steps`.

    Its type argument is what it needs of the agent, as in `Updater[StochasticPolicy]`.
    """

    @dataclass
    class Settings:
        gamma: float = setting(0.99, "The discount.", low=0, high=1)
        lr: Schedule = setting(3e-4, "The learning rate.", low=0)
        optimiser: Constructor | None = setting(None, "A class such as torch.optim.AdamW; the built-in Adam if null.")
        scheduler: Constructor | None = setting(None, "A torch scheduler's class. It steps after each update.")

    transient: ClassVar[tuple[str, ...]] = ("_torch_optimisers",)

    #: Its type argument, if it has one.
    agent_type: ClassVar[type | None] = None
    #: What it needs of the agent, in words; empty if any agent will do. An agent that `offers` the same is accepted.
    needs: ClassVar[str] = ""
    #: The kinds of action that it can learn. If None, all for which the agent implements its type argument.
    actions: ClassVar[tuple[str, ...] | None] = None
    #: How many updates old the policy behind its steps may be; None for any age.
    max_lag: ClassVar[int | None] = 0
    #: Whether it can learn only from episodes that are complete.
    whole_episodes: ClassVar[bool] = False
    #: Whether it learns from recorded games, which it is given once, and can then update any number of times.
    #: None if it learns from those or from its own steps.
    offline: ClassVar[bool | None] = False
    #: Whether it makes the agent earn the run's reward. `runner check` asks that of it only if so.
    seeks_reward: ClassVar[bool] = True
    #: Whether it can train an encoder that has memory.
    recurrent: ClassVar[bool] = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        bases = [it for it in vars(cls).get("__orig_bases__", ()) if issubclass(get_origin(it) or object, Updater)]
        wanted = next((it for base in bases for it in get_args(base) if isinstance(it, type) and it is not Any), None)
        if wanted is not None:
            cls.agent_type, cls.needs = wanted, vars(cls).get("needs") or NAMES.get(wanted, wanted.__name__)
        elif "needs" in vars(cls):
            cls.agent_type = next((it for it, name in NAMES.items() if name == cls.needs), None)

    def __init__(self, settings: Any, agent: AgentT, context: Context) -> None:
        super().__init__(settings, agent, context)
        self.reward = Rewards({it.name: context.build(it, agent) for it in context.config.parts("reward")})
        self.aux = AuxiliaryLosses({it.name: context.build(it, agent) for it in context.config.parts("aux")})
        self.steps: Steps | None = None
        self._torch_optimisers: list[TorchOptimiser] = []

    def make_optimiser(self, *owners: Any, max_norm: float | None = None, **adam: Any) -> Optimiser:
        """The optimiser that the settings name, for the parameters of `owners`: modules, parts, tensors or lists.

        By default that is the toolkit's `Adam`, with the arguments `adam`. Keep it in an attribute, to have it saved.
        """
        optimiser = make_optimiser(self.settings, self.context.config.registry, owners, max_norm, adam)
        if isinstance(optimiser, TorchOptimiser):
            self._torch_optimisers.append(optimiser)
        return optimiser

    def make_value_critic(self, cls: type[ValueCritic] = ValueCritic) -> ValueCritic:
        """The critic V(s) that its `CriticSettings` ask for."""
        own = self.agent.settings
        gain = None if isinstance(own, NetworkSettings) and not getattr(own, "orthogonal", True) else 1.0
        return cls(self.agent, **critic_options(self.settings, self.agent, self.context), gain=gain)

    def make_action_critics(self, count: int, outputs: int = 1, **options: Any) -> ActionCritics:
        """The same for `count` critics Q(s, a), each with weights of its own and `outputs` numbers for an action.

        `options` are those of `ActionCritics`, such as `layers`, and beat the settings.
        """
        action = self.agent.spaces.action
        size = outputs * (sum(action.choices) or 1)
        options = critic_options(self.settings, self.agent, self.context, action.continuous, size) | options
        return ActionCritics(self.agent, count, **options, outputs=outputs)

    def step_schedulers(self) -> dict[str, float]:
        """Called after each update. Returns the rate that a scheduler gave that update, as a metric."""
        metrics: dict[str, float] = {}
        for optimiser in reversed(self._torch_optimisers):
            metrics |= {"train/lr": optimiser.rates[-1]} if optimiser.rates else {}
            optimiser.step_scheduler()
        return metrics

    def refuse_unused_optimiser(self) -> None:
        """Called once it is made."""
        if not self._torch_optimisers:
            keys = [f"updater.{it}" for it in ("optimiser", "scheduler") if constructor_in(self.settings, it)]
            self.context.config.refuse_unused(*keys, because=f"{type(self).__name__} does not call make_optimiser")

    def steps_wanted(self, slots: int) -> int:
        """How many steps it wants between updates, when `slots` players supply them."""
        return getattr(self.settings, "horizon", 128) * slots

    def observe(self, steps: Steps) -> None:
        self.steps = steps

    def ready(self) -> bool:
        """Whether an update is due. It is asked again after each one."""
        return self.steps is not None

    def update(self) -> Mapping[str, SupportsFloat]:
        """Learn, and return metrics."""
        raise NotImplementedError

    def estimate_values(self, batch: Batch) -> Tensor | np.ndarray | None:
        """The critic's value of each row, or None without a critic. `runner check` compares them with known ones.

        The batch has observations and their greedy actions.
        """
        return None

    def weights_replaced(self) -> None:
        """Called when `init_from` has loaded the agent, so that any copy of it can follow."""
