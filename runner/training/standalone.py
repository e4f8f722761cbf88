"""Parts outside a run, for unit tests and notebooks: no Hydra, no env and no folder."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.constructors import code_path
from runner.core.errors import InputError, suggest
from runner.core.game import DEFAULT
from runner.core.settings import to_plain
from runner.core.spaces import Spaces
from runner.core.steps import Steps
from runner.core.streams import Streams
from runner.parts.agent import Agent
from runner.parts.base import Context
from runner.parts.checks import check_exploration, check_part, check_updater
from runner.parts.config import Config, Selection
from runner.parts.registry import Entry, Registry, load_registry
from runner.parts.updater import Updater
from runner.toolkit.modes import Modes
from runner.training.behaviour import check_actions
from runner.training.events import callback_manager, emitter


@dataclass(frozen=True)
class StandaloneContext(Context):
    """What `make_context` gives. Its config selects the agent and the updater that were made last."""

    def make(self, kind: str, name: str, /, *arguments: Any, **settings: Any) -> Any:
        """A registered part, with these settings changed. An updater takes its agent as an argument."""
        selection = Selection(kind, name, name, settings, self.config.registry)
        self._select(selection)
        return self.build(selection, *arguments)

    def adopt(self, cls: type, settings: Any) -> None:
        kind = "agent" if issubclass(cls, Agent) else "updater" if issubclass(cls, Updater) else ""
        # A part that `build` makes has its selection, and its settings are checked already.
        if self.selection is not None or not dataclasses.is_dataclass(settings):
            return
        registry, name = self.config.registry, cls.__name__
        registry.entries[kind or name, name] = Entry(kind or name, name, cls, cls.__module__, type(settings))
        selection = Selection(kind or name, name, name, to_plain(settings), registry)
        for field in dataclasses.fields(settings):
            object.__setattr__(settings, field.name, getattr(selection.settings, field.name))
        if kind:
            self._select(selection)

    def random_steps(self, agent: Agent, count: int = 64, seed: int = 0) -> Steps:
        """One episode in which the agent explores random observations, for random rewards. It ends by termination."""
        rng, codec = self.streams.generator("random steps", seed), self.spaces.observation
        codec.space.seed(self.streams.seed("random observations", seed))
        seen = [codec.encode(codec.space.sample(), None)]
        memory, chosen = np.zeros((1, agent.memory_size + agent.noise_size), np.float32), []
        was_training, modes = agent.training, Modes([agent])
        for _ in range(count):
            action, extras = agent.act(seen[-1][None], memory, None, rng)
            chosen.append({"action": action, **extras})
            seen.append(codec.encode(codec.space.sample(), seen[-1]))
        modes.set(was_training)
        time, rows = np.arange(count), {key: np.concatenate([it[key] for it in chosen]) for key in chosen[0]}
        rows |= {"observation": np.stack(seen[:-1]), "next_observation": np.stack(seen[1:])}
        rows |= {"first": time == 0, "terminated": time == count - 1, "truncated": time < 0}
        return Steps.from_rows(rows | {"reward": rng.standard_normal(count, np.float32)}, [count])

    def _select(self, selection: Selection) -> None:
        """Refuse what a run would."""
        config = self.config
        if selection.kind not in config.registry.kinds:
            raise InputError(f"There is no kind {selection.kind}.{suggest(selection.kind, config.registry.kinds)}")
        config.registry.named.update(selection.targets)
        check_part(selection, config)
        if selection.key in config.registry.single:
            config.selected[selection.key] = [selection]
        if selection.kind == "agent":
            check_actions(self)
            if config.learns:
                check_exploration(config)
        elif selection.kind == "updater":
            check_updater(config)
            check_actions(self, learns=True)
        if hasattr(selection.cls, "check"):
            selection.cls.check(selection.settings, config)


def make_context(
    observation_space: gym.Space[Any],
    action_space: gym.Space[Any],
    *,
    seed: int = 0,
    device: str = "cpu",
    plugins: Sequence[str] = (),
    callbacks: Sequence[object] = (),
    **parts: Any,
) -> StandaloneContext:
    """A context for parts that serve these spaces.

    `parts` are those that an agent or an updater builds for itself, such as `encoder="lstm"`, `reward=["env", "rnd"]`
    or `exploration={"name": "epsilon_greedy", "epsilon": 0.1}`. `callbacks` hear what the parts emit.
    """
    registry = load_registry(plugins)
    plain = {key: _as_stored(key, given, registry) for key, given in ({"env": "gym"} | parts).items()}
    config = Config.from_plain({"seed": seed, **plain}, registry)
    emit = emitter(callback_manager({str(index): it for index, it in enumerate(callbacks)}, registry), None)
    spaces = Spaces(observation_space, action_space)
    return StandaloneContext(config, Streams(seed), device, DEFAULT, spaces, emit=emit)


def _as_stored(key: str, given: Any, registry: Registry) -> dict[str, Any]:
    if key not in registry.keys:
        raise InputError(f"{key} selects no kind of part.{suggest(key, registry.keys)}")
    node = dict(given) if isinstance(given, dict) else {"name": given}
    if "name" not in node:
        raise InputError(f'{key} needs a name beside its settings: {key}={{"name": ..., ...}}')
    if key == "encoder" and (target := code_path(node["name"])):
        registry.named.add(target)
        return node | {"name": target}
    return node | {"name": [node["name"]]} if key in registry.several and isinstance(node["name"], str) else node
