"""What the stages and the callbacks of a live run share: its behaviours, its clock and its folder."""

import contextlib
import hashlib
import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from runner.core.errors import InputError
from runner.core.game import DEFAULT
from runner.core.intervals import Counters
from runner.core.records import Evaluation
from runner.core.spaces import Spaces
from runner.core.streams import Streams
from runner.parts.base import Context
from runner.parts.config import Config
from runner.storage.archive import write_archive
from runner.storage.folder import RunFolder
from runner.storage.policies import stored_config
from runner.system.signals import Control
from runner.toolkit.devices import running_on
from runner.training.behaviour import Behaviour
from runner.training.run_writer import RunWriter
from runner.training.starting_weights import saved_behaviour, take_weights
from runner.training.timers import Timers
from runner.training.trained_on import env_conventions


class Position(Protocol):
    """How far a stage has come."""

    name: str
    counters: Counters

    @property
    def progress(self) -> float: ...


class RunState:
    #: The stage that trains the agents, and the present one.
    main: Position
    stage: Position

    def __init__(self, config: Config, folder: RunFolder, device: str, bus: Any, exits: contextlib.ExitStack) -> None:
        self.config, self.folder, self.exits = config, folder, exits
        device = exits.enter_context(running_on(device))
        self._clock_start = time.monotonic()
        self.timers, self.control, self.writer = Timers(), Control(), RunWriter(folder)
        context = Context(config, Streams(config.seed), device, folder=folder.dir, note=self.writer.note)
        self.context = context.child(**env_conventions(config, folder))
        #: `context` has the config of the present one of `stages`. This has that stage's random streams too.
        self.training_context = self.context
        #: Closes the parts of that stage.
        self.stage_exits = exits.enter_context(contextlib.ExitStack())
        self.bus = bus
        self.behaviours: dict[str, Behaviour] = {}
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.evaluation: Evaluation | None = None
        self._begun = False

    @property
    def seconds(self) -> float:
        """The run's time so far, over all its launches."""
        return time.monotonic() - self._clock_start

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Time that is not the run's own, such as a pause, counts towards no total and no interval."""
        seconds = self.seconds
        yield
        self._clock_start = time.monotonic() - seconds

    def add_behaviour(self, name: str, spaces: Spaces) -> Behaviour:
        config = self.context.config.of(name)
        context = self.training_context.child("behaviour", name, config=config, behaviour=name, spaces=spaces)
        try:
            as_saved = config.frozen and config.init_from
            behaviour = self.behaviours[name] = (
                saved_behaviour(as_saved, context) if as_saved else self.make_behaviour(context)
            )
            self.stage_exits.callback(behaviour.close)
            if self._begun:
                take_weights([behaviour], must_match=config.init_from != self.config.init_from)
        except InputError as error:
            if name != DEFAULT:
                error.args = (f"For the behaviour {name}: {error}",)
            raise
        return behaviour

    def make_behaviour(self, context: Context) -> Behaviour:
        return Behaviour(context)

    def gather(self, topic: str, value: Any) -> list[Any]:
        """This value from each of the run's ranks."""
        return [value]

    def idle(self) -> None:
        """Called now and then while the other ranks, if there are any, have nothing to do."""

    def log(self, metrics: Mapping[str, float]) -> None:
        self.writer.metrics.write(self.stage.counters.steps, self.stage.name, self.seconds, metrics)

    def write_policy(self, path: Path) -> dict[str, Any]:
        policy = policy_tree(self.context.config, self.behaviours, self.main.counters.steps)
        write_archive(path, "policy", policy)
        return policy


def policy_tree(config: Config, behaviours: Mapping[str, Behaviour], steps: int) -> dict[str, Any]:
    digest, agents = hashlib.sha256(), {}
    for name in sorted(behaviours):
        behaviour = behaviours[name]
        weights = behaviour.weights()
        for key in sorted(weights):
            digest.update(f"{name}/{key}".encode() + weights[key].tobytes())
        agents[name] = {
            "config": stored_config(behaviour.context.config),
            "spaces": behaviour.agent.spaces.plain(),
            "weights": weights,
        }
    tree = {"config": stored_config(config), "steps": steps, "weights_sha256": digest.hexdigest(), "behaviours": agents}
    return tree | {"early_seeds": any(it.context.early_seeds for it in behaviours.values())}
