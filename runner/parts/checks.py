"""Refusing, before anything is made, a config that cannot work. All of it follows from what the parts declare."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable
from typing import Any

from runner.core.documents import TEXT_KEYS
from runner.core.errors import InputError, suggest
from runner.core.intervals import Interval
from runner.core.settings import declaration
from runner.parts.base import Declared
from runner.parts.config import Config, Selection, deciding_parts
from runner.parts.evaluation_env import evaluation_envs
from runner.parts.settings_classes import check_settings_class


def check_config(config: Config) -> None:
    check_declared(config)
    for selection in config.selections():
        if hasattr(selection.cls, "check"):
            selection.cls.check(selection.settings, config.of(selection.behaviour))
    for _, own in evaluation_envs(config):
        env = own.part("env")
        env.cls.check(env.settings, own)


def check_declared(config: Config) -> None:
    """All but the parts' own checks, which may ask something of the task."""
    if config.init_from and config.continue_from:
        raise InputError("init_from and continue_from are both given. A run starts from one of them.")
    if config.study.startswith(".") or not re.fullmatch(r"[^/\\\x00-\x1f]{1,200}", config.study):
        raise InputError(f"study must be a folder's name, without a slash or a leading dot, not {config.study!r}.")
    for key in TEXT_KEYS:
        path = getattr(config, key) or ""
        if "\0" in path or (key not in ("study", "label") and os.path.expanduser(path).startswith("~")):
            raise InputError(f"{key} must be a path, not {path!r}. One in your home folder begins with ~/")
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", config.device):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {config.device!r}.")
    for selection in config.selections():
        check_part(selection, config)
    _check_used(config)
    for selection in config.selections():
        # Making them checks their values.
        _ = selection.settings
    for selection in deciding_parts(config):
        for field in dataclasses.fields(selection.settings):
            value, declared = getattr(selection.settings, field.name), declaration(type(selection.settings), field.name)
            if isinstance(value, Interval) and value.unit == "seconds" and declared["identity"]:
                raise InputError(
                    f"{selection.where}.{field.name} decides the weights here, so it cannot be clock time. "
                    "Give it in steps, episodes or updates."
                )
    if not (config.steps or config.episodes or any(config.of(name).learns for name in ("", *config.behaviours))):
        raise InputError("updates is the only budget, and nothing here learns. Give steps or episodes.")
    _check_pairing(config)
    for name in config.behaviours:
        own = config.of(name)
        try:
            _check_pairing(own)
        except InputError as error:
            raise InputError(f"behaviours.{name} cannot work: {error}") from None


def check_part(selection: Selection, config: Config) -> None:
    """Its class is of its kind, and the keys that it uses exist."""
    registry, entry = config.registry, selection.entry
    kind = registry.kinds[selection.kind]
    if kind.base is not object and kind.base not in getattr(entry.cls, "__mro__", ()):
        module = kind.base.__module__
        base = f"{'runner' if module.startswith('runner.') else module}.{kind.base.__name__}"
        raise InputError(f"The {kind.name} {entry.name}, from {entry.package}, must subclass {base}.")
    check_settings_class(entry)
    for key in _uses(entry.cls):
        if key not in registry.keys:
            hint = suggest(key, registry.keys) or " Install the package that adds it."
            raise InputError(f"The {kind.name} {entry.name} uses the key {key}, which does not exist.{hint}")


def _uses(cls: Any) -> tuple[str, ...]:
    return cls.uses if isinstance(cls, type) and issubclass(cls, Declared) else ()


def _check_used(config: Config) -> None:
    used = {key for selection in config.selections() for key in _uses(selection.cls)}
    if idle := next((key for key in config.registry.optional if config.parts(key) and key not in used), None):
        users = [it for key in config.registry.keys for it in _options(config, key, lambda cls: idle in _uses(cls))]
        fix = f"These do: {', '.join(users)}" if users else f'A part that builds it declares: uses = ("{idle}",)'
        raise InputError(f"{idle} has no effect, because no selected part uses it.\n{fix}")


def check_updater(config: Config) -> None:
    """The agent is one that the updater can train."""
    agent, updater = config.part("agent"), config.part("updater")
    if lacking := _lacking(agent.cls, updater.cls):
        raise InputError(
            f"updater={updater.name} needs an agent that offers {updater.cls.needs}, and agent={agent.name} {lacking}."
            + alternatives(config, "updater", lambda cls: not _lacking(agent.cls, cls))
            + alternatives(config, "agent", lambda cls: not _lacking(cls, updater.cls))
        )


def _lacking(agent: Any, updater: Any) -> str:
    """An agent's `offers` is taken at its word, because a class does not show what its `__init__` will set."""
    # Here, because it loads torch.
    from runner.parts.protocols import missing_members

    if updater.needs in ("", agent.offers):
        return ""
    if updater.agent_type is None:
        return f"offers {agent.offers or 'none'}"
    missing = ", ".join(missing_members(agent, updater.agent_type))
    return missing and f"is no {updater.agent_type.__name__}: its class lacks {missing}"


def action_kinds(agent: Any, updater: Any) -> list[str]:
    """Those that a class of agent can take and a class of updater can learn."""
    learned = updater.actions or agent.actions_by_protocol.get(updater.agent_type, agent.actions)
    return [kind for kind in agent.actions if kind in learned]


def check_exploration(config: Config) -> None:
    agent, exploration = config.part("agent"), config.part("exploration")
    if exploration.cls.needs == agent.cls.explores:
        return
    fitting = alternatives(config, "exploration", lambda cls: cls.needs == agent.cls.explores)
    if exploration.cls.needs:
        raise InputError(
            f"exploration={exploration.name} works on {exploration.cls.needs}, "
            f"and agent={agent.name} explores by {agent.cls.explores or 'its own policy'}.{fitting}"
        )
    pairing = config.registry.pairings.get(agent.name)
    default = f'\nTo make one its default: registry.pair("{agent.name}", ..., exploration="NAME")'
    raise InputError(
        f"agent={agent.name} needs an exploration that works on its {agent.cls.explores}.{fitting}"
        + (default if pairing and "exploration" not in pairing else "")
    )


def refuse_reward_leak(config: Config, what: str, fix: str) -> None:
    """For a part that trains the agent on the env's reward, which a learned reward promises to keep from it."""
    sources = {it.cls.source: it.name for it in reversed(config.parts("reward"))}
    if "learned" in sources and "env" not in sources:
        raise InputError(
            f"{what} trains the encoder on the env's reward, which reward=[{sources['learned']}] keeps from the agent."
            f"\n{fix}"
        )


def _check_pairing(config: Config) -> None:
    updater, trainer, env = (config.part(key) for key in ("updater", "trainer", "env"))
    if not config.learns:
        if trainer.cls.offline:
            raise InputError(f"trainer={trainer.name} does nothing but learn, and this agent is frozen or random.")
        _refuse_unused_without_learning(config)
        return
    check_updater(config)
    check_exploration(config)
    # A subclass that lists a key of its own still builds what its bases do.
    if not any("replay" in _uses(base) for base in updater.cls.__mro__):
        config.refuse_unused("replay", because=f"updater={updater.name} does not learn from replay")
    if reason := _mismatch(updater.cls, trainer.cls):
        raise InputError(
            f"updater={updater.name} {reason[0]}, and trainer={trainer.name} {reason[1]}."
            + alternatives(config, "trainer", lambda cls: not _mismatch(updater.cls, cls))
        )
    if trainer.cls.whole_episodes and not env.cls.steps_subsets:
        raise InputError(
            f"trainer={trainer.name} lets copies wait for each other, and env={env.name} steps all of them at once."
            + alternatives(config, "trainer", lambda cls: not cls.whole_episodes)
        )


def _refuse_unused_without_learning(config: Config) -> None:
    agent = config.part("agent")
    cause = "frozen=true learns nothing" if agent.cls.learns else f"agent={agent.name} learns nothing"
    config.refuse_unused("updater", "replay", "reward", "aux", because=cause)
    if not agent.cls.learns:
        config.refuse_unused("encoder", "exploration", because=cause)
        if config.init_from and not config.frozen and "init_from" in config.given:
            raise InputError(f"init_from has no effect, because {cause}. To play that policy, add frozen=true")


def _mismatch(updater: Any, trainer: Any) -> tuple[str, str] | None:
    if updater.offline not in (None, trainer.offline):
        steps = ("the agent's own steps", "recorded games")
        return f"learns from {steps[updater.offline]}", f"hands over {steps[trainer.offline]}"
    if updater.max_lag is not None and trainer.lag > updater.max_lag:
        return f"takes steps at most {updater.max_lag} updates old", f"hands over steps {trainer.lag} update old"
    if updater.whole_episodes and not (trainer.whole_episodes or trainer.can_play_episodes):
        return "learns only from whole episodes", "cuts episodes at the end of each rollout"
    return None


def alternatives(config: Config, key: str, works: Callable[[Any], bool]) -> str:
    """A line that lists the registered parts which would work."""
    names = _options(config, key, works)
    return f"\nThese would work: {', '.join(names)}" if names else ""


def _options(config: Config, key: str, works: Callable[[Any], bool]) -> list[str]:
    """Someone else's broken plugin is no concern of this run, and is left out."""
    registry, found = config.registry, []
    for name in registry.names(registry.keys[key]):
        with contextlib.suppress(Exception):
            if works(registry.get(registry.keys[key], name).cls):
                found.append(f"{key}=[{name}]" if key in registry.several else f"{key}={name}")
    return found
