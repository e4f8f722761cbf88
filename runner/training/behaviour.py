"""A behaviour is a name, an agent and an updater. A Gymnasium task has one."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from runner.core.errors import InputError, RunError
from runner.core.intervals import Counters
from runner.core.stateful import Stateful
from runner.core.steps import Steps
from runner.core.streams import seed_globals
from runner.parts.agent import Agent
from runner.parts.base import Context, Part
from runner.parts.checks import action_kinds, alternatives
from runner.parts.replay_buffer import ReplayBuffer
from runner.parts.updater import Learner, Updater
from runner.storage.metrics import as_float
from runner.system.memory import check_room
from runner.toolkit import Moments, Optimiser
from runner.toolkit.modes import Modes, train_mode
from runner.training.user_modules import LooseState, non_finite, refuse_change_in_acting, shape_lazy_modules

#: The least that a row takes while it is being collected, beside its observations.
_ROW_BYTES = 300
# Nothing waits for the steps of a behaviour that does not learn, so they need end an advance only now and then.
_IDLE_HORIZON = 128


class ActionKindError(InputError):
    """The agent cannot take actions of this `kind`."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


def check_actions(context: Context, learns: bool = False) -> None:
    """The agent can take the env's actions. If it `learns`, the updater can learn them too."""
    agent, action = context.config.part("agent"), context.spaces.action
    who, kinds = f"agent={agent.name}", agent.cls.actions
    if learns and action.kind in kinds:
        updater = context.config.part("updater")
        who = who if agent.name == updater.name else f"updater={updater.name}"
        kinds = action_kinds(agent.cls, updater.cls)
    if action.kind not in kinds:
        raise ActionKindError(
            f"{who} takes {' or '.join(kinds)} actions, and this env's are {action.kind}: {action.space}.", action.kind
        )


def _attributes(part: Part) -> Iterator[object]:
    """Its attributes, with those of the parts that it has built. Another learner's modules are that one's to switch."""
    for value in Stateful.state_dict(part).values():
        yield value
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        for inner in (it for it in items if isinstance(it, Part) and not isinstance(it, Learner)):
            yield from _attributes(inner)


class Behaviour(Stateful):
    transient = ("context", "name", "modes", "constants", "replays")

    def __init__(self, context: Context, learns: bool = True) -> None:
        self.context = context
        self.name = context.behaviour
        check_actions(context, learns and context.config.learns)
        self.agent: Agent = context.build(context.config.part("agent"))
        #: By their owner's id, the switch of its modules between eval and train mode.
        self.modes: dict[int, Modes] = {id(self.agent): Modes([self.agent])}
        shape_lazy_modules(self.agent)
        #: The keys of the agent's tensors that were made with NaN or infinity in them, as an attention mask is.
        self.constants = non_finite(self.agent)
        self.updater: Updater | None = None
        self.replays: list[ReplayBuffer] = []
        if learns and context.config.learns:
            self._check_memory()
            if self.modes[id(self.agent)].roots:
                refuse_change_in_acting(self.agent)
            self.updater = context.build(context.config.part("updater"), self.agent)
            self.updater.refuse_unused_optimiser()
            self.replays = [it for it in vars(self.updater).values() if isinstance(it, ReplayBuffer)]
            if not self.replays:
                context.config.refuse_unused("replay", because=f"{type(self.updater).__name__} has a replay of its own")
            self._check_batches()
            for part in self.updater.aux.parts.values():
                part.attach(self.updater)
            self.modes |= {id(part): Modes(_attributes(part)) for part in self._learners()}
        self.loose_state = LooseState(root for it in self.modes.values() for root in it.roots)
        self.counters = Counters()
        #: Its counters when it last learned. The budget is spent by these, so that its last steps are not lost.
        self.learned = Counters()
        self.recent_returns: deque[float] = deque(maxlen=100)
        #: The episode metrics that its training episodes have had so far.
        self.reported: list[str] = []
        #: The observations since the last update. The normaliser stays frozen until then.
        self.seen = Moments()
        self.seen_images: dict[str, Moments] = {}
        for replay in self.replays:
            if (demos := replay.add_demos(self.agent.uses_masks)) is not None:
                self._measure(demos)

    @property
    def spent(self) -> float:
        """The share of its own budget that it has learned from."""
        return self.context.config.budget.spent(self.learned)

    @property
    def learning(self) -> bool:
        """False for one that is frozen, and for one that has spent its budget. Both go on acting."""
        return self.updater is not None and not (self.learned.steps and self.spent >= 1)

    def mark_learned(self) -> None:
        self.learned = dataclasses.replace(self.counters)

    def steps_wanted(self, slots: int) -> int:
        return self.updater.steps_wanted(slots) if self.updater and self.learning else _IDLE_HORIZON * slots

    def record(self) -> dict[str, object]:
        """Its entry in `run.json`."""
        counters, returns = self.counters, self.recent_returns
        return {
            "agent": self.context.config.part("agent").name,
            "learning": self.learning,
            **{unit: getattr(counters, unit) for unit in ("steps", "episodes", "updates")},
            "recent_return": sum(returns) / len(returns) if returns else None,
        }

    def observe(self, steps: Steps) -> None:
        # The spaces may be a copy of a worker's, made before that had seen a mask.
        self.agent.spaces.masked |= "mask" in steps.extras
        if self.updater is None:
            return
        self._measure(steps)
        for part in self._learners():
            part.observe(steps)

    def _measure(self, steps: Steps) -> None:
        if self.agent.normaliser is not None:
            self.seen.add(self.agent.spaces.observation.split(steps.observation)["vector"][steps.valid])
            for replay in self.replays:
                if (altered := replay.altered_observations(steps)) is not None:
                    self.seen.add(self.agent.spaces.observation.split(altered)["vector"])
        for name in self.agent.image_normalisers or ():
            images = self.agent.spaces.observation.split(steps.observation)[name][steps.valid]
            self.seen_images.setdefault(name, Moments()).add(images)

    def ready(self) -> bool:
        return self.updater is not None and self.updater.ready()

    def update(self) -> Mapping[str, float]:
        """One update, then those of the parts that plug into it. Returns their metrics under their keys."""
        updater = self.updater
        assert updater is not None
        seed_globals(self.context.own_streams.seed("update", self.counters.updates))
        # A reward signal's modules score the batch as they would any other, and train in its own update. The agent
        # comes last, because an updater may hold some of its modules too.
        with train_mode(*[self.modes[id(it)] for it in (updater, *updater.aux.parts.values(), self.agent)]):
            metrics = {f"train/{key}": as_float(value) for key, value in (updater.update() or {}).items()}
        metrics |= updater.step_schedulers()
        updater.steps = None
        for kind, parts in (("reward", updater.reward.parts), ("aux", updater.aux.parts)):
            for name, part in parts.items():
                with train_mode(self.modes[id(part)]):
                    metrics |= {f"{kind}/{name}/{key}": as_float(value) for key, value in part.update().items()}
        self.refresh_normalisers()
        self.counters.updates += 1
        return metrics

    def refresh_normalisers(self) -> None:
        if self.agent.normaliser is not None and self.seen.count:
            self.agent.normaliser.refresh(self.seen)
            self.seen = Moments()
        while self.seen_images:
            name, seen = self.seen_images.popitem()
            self.agent.image_normalisers[name].refresh(seen)

    def weights(self) -> dict[str, np.ndarray]:
        """The agent's tensors, as they may be saved."""
        if spoilt := sorted(non_finite(self.agent) - self.constants):
            raise RunError(f"The agent's {spoilt[0]} holds NaN or infinity. Lower updater.lr, or scale the rewards.")
        return {key: tensor.numpy(force=True) for key, tensor in self.agent.state_dict().items()}

    @property
    def gradient_steps(self) -> int:
        """The steps of the updater's busiest optimiser."""
        values = vars(self.updater).values() if self.updater else ()
        return max((value.steps for value in values if isinstance(value, Optimiser)), default=0)

    def close(self) -> None:
        for part in (*self._learners(), *self.replays):
            part.close()

    def check_room(self, slots: int) -> None:
        """Refuse a rollout that this machine could never hold."""
        codec, rows = self.agent.spaces.observation, self.steps_wanted(slots)
        row = _ROW_BYTES + 3 * codec.dtype.itemsize * int(np.prod(codec.shape))
        fix = "Lower env.copies, or the steps between updates, such as updater.horizon."
        check_room(f"A rollout of {rows:,} steps", rows, row, fix)

    def _learners(self) -> tuple[Learner, ...]:
        updater = self.updater
        return () if updater is None else (*updater.reward.parts.values(), *updater.aux.parts.values(), updater)

    def _check_batches(self) -> None:
        """Refuse a batch that this machine could never hold."""
        codec = self.agent.spaces.observation
        inputs = 2 * codec.dtype.itemsize * int(np.prod(codec.shape))
        activations = 4 * sum(len(it) for it in self.agent.parameters() if it.ndim == 2)
        for part in self._learners():
            if isinstance(rows := getattr(part.settings, "batch_size", None), int):
                # A batch that is cut from a rollout is no larger than that.
                drawn = getattr(part, "max_lag", 0) is None
                key = f"{part.context.selection.where}.batch_size"
                row = _ROW_BYTES + drawn * (inputs + activations)
                check_room(f"A batch of {rows:,} rows", rows, row, f"Lower {key}.")

    def _check_memory(self) -> None:
        config = self.context.config
        if self.agent.memory_size and not config.part("updater").cls.recurrent:
            raise InputError(
                f"encoder={config.part('encoder').name} has memory, which updater={config.part('updater').name} "
                "cannot train. To show it the past, use env.frame_stack."
                + alternatives(config, "updater", lambda cls: cls.recurrent)
            )
