"""What a behaviour takes over from the stage before: its policy, and its critics, rewards and replay where they fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from runner.core.arrays import to_host
from runner.core.errors import InputError, tell
from runner.core.settings import declaration
from runner.core.steps import Steps
from runner.core.streams import OwnGlobals
from runner.parts.agent import Agent
from runner.parts.config import Config, Selection
from runner.parts.updater import Updater
from runner.storage.state import capture, restore
from runner.toolkit import Replay
from runner.training.behaviour import Behaviour

_TRIAL_ROWS = 64
#: Bounds the memory of the rows that are on their way from one replay to the next.
_BYTES_AT_ONCE = 1 << 25


def carry(old: Behaviour, new: Behaviour) -> list[str]:
    """Returns what was carried, in words. A policy that cannot be is refused."""
    if not _follows(old, new):
        return []
    _carry_policy(old, new)
    carried = ["policy", *(["normaliser"] if old.agent.normaliser is not None else [])]
    if old.updater is not None and new.updater is not None:
        then, now = old.context.config, new.context.config
        carried += _carry_rewards(old.updater, new.updater)
        # A value is that of a reward under a discount.
        gammas = [getattr(it.settings, "gamma", None) for it in (old.updater, new.updater)]
        if _rewards(then) == _rewards(now) and gammas[0] == gammas[1]:
            carried += ["critics"] if _carry_modules(old.updater, new.updater) else []
        elif old.counters.updates and _fitting_modules(old.updater, new.updater):
            cause = (
                "the rewards differ" if gammas[0] == gammas[1] else f"updater.gamma was {gammas[0]}, not {gammas[1]}"
            )
            tell(f"The critics begin anew, as {cause}.", "note")
        if old.replays and len(old.replays[0]) and new.replays and _task(then) == _task(now):
            _carry_rows(old.replays[0], new.replays[0], new.agent)
            carried.append("replay")
    if new.updater is not None:
        new.updater.weights_replaced()
    return carried


def try_carrying(old: Behaviour, new: Behaviour) -> list[str]:
    """Refuse a policy that would act otherwise once carried, though its shapes fit. This spoils both behaviours."""
    codec, rng = old.agent.spaces.observation, np.random.default_rng(0)
    observation = np.zeros((_TRIAL_ROWS, *codec.shape), codec.dtype)
    for field in codec.split(observation).values():
        field[:] = rng.normal(size=field.shape) if field.dtype.kind == "f" else rng.integers(256, size=field.shape)
    with torch.no_grad(), OwnGlobals(0, with_torch=True):
        # First weights are often so small that all networks act alike.
        for weights in (it for it in old.agent.parameters() if it.requires_grad):
            weights.add_(torch.randn_like(weights) / weights[:1].numel() ** 0.5 if weights.ndim > 1 else 0)
    if carried := carry(old, new):
        then, now = (_actions(it.agent, observation) for it in (old, new))
        if not np.allclose(then, now, atol=1e-3, equal_nan=True):
            raise _unfit(old, new, "the same weights would give other actions")
    return carried


def _follows(old: Behaviour, new: Behaviour) -> bool:
    """Not if either has nothing to learn, or if the new one plays a saved policy."""
    config = new.context.config
    return old.agent.learns and new.agent.learns and not (config.frozen and config.init_from)


def _actions(agent: Agent, observation: np.ndarray) -> np.ndarray:
    return agent.act(observation, np.zeros((len(observation), agent.memory_size + agent.noise_size), np.float32))[0]


def _carry_policy(old: Behaviour, new: Behaviour) -> None:
    if old.agent.spaces != new.agent.spaces:
        raise InputError(f"It has {new.agent.spaces}, and the stage before has {old.agent.spaces}.")
    new.agent.spaces.masked |= old.agent.spaces.masked
    own, given = new.agent.state_dict(), new.agent.take_over(old.agent)
    if old.agent.normaliser is not None and new.agent.normaliser is None:
        raise _unfit(old, new, "its observations were normalised")
    fit = {key: it for key, it in given.items() if key in own and key != "warming"}
    if other := [key for key, it in fit.items() if it.shape != own[key].shape]:
        raise _unfit(old, new, f"{other[0]} is {list(fit[other[0]].shape)} there and {list(own[other[0]].shape)} here")
    new.agent.load_state_dict(fit, strict=False)
    if old.agent.normaliser is None and new.agent.normaliser is not None:
        new.agent.normaliser.freeze()


def _unfit(old: Behaviour, new: Behaviour, cause: str) -> InputError:
    lines = []
    for key in ("agent", "encoder"):
        then, now = ({"part": (it := one.context.config.part(key)).part} | it.plain() for one in (old, new))
        changed = [name for name in then if name in now and then[name] != now[name]]
        lines += [f"  {key}.{name}: {then[name]} there, {now[name]} here".replace(".part:", ":") for name in changed]
    fix = "Give both the same network, with its settings outside of stages."
    return InputError("\n".join([f"It cannot take over the policy of the stage before: {cause}.", *lines, fix]))


def _rewards(config: Config) -> dict[str, Any]:
    return {it.name: it.plain() for it in config.parts("reward")}


def _task(config: Config) -> Any:
    """The settings of the env that decide what a step leads to."""
    env = config.part("env")
    counted = (key for key in env.changes() if key == "part" or declaration(type(env.settings), key)["identity"])
    return env.part, {key: env.plain()[key] for key in counted if key not in ("copies", "part")}


def _carry_rewards(old: Updater, new: Updater) -> Iterator[str]:
    """A signal with the same settings goes on as it was, unless it is fitted in a stage of its own."""
    then, now = _rewards(old.context.config), _rewards(new.context.config)
    for name, signal in new.reward.parts.items():
        if then.get(name) == now[name] and not signal.stages():
            restore(signal, capture(old.reward.parts[name]))
            yield from [] if signal.source == "env" else [f"reward {name}"]


def _carry_modules(old: Updater, new: Updater) -> bool:
    """Between like updaters, lone weights such as a temperature go with them."""
    for name in (fitting := _fitting_modules(old, new)):
        getattr(new, name).load_state_dict(getattr(old, name).state_dict())
    if _beginning(old.context.selection) == _beginning(new.context.selection):
        for name, own in vars(new).items():
            if isinstance(own, nn.Parameter) and name in vars(old):
                own.detach().copy_(getattr(old, name).detach())
    return bool(fitting)


def _fitting_modules(old: Updater, new: Updater) -> list[str]:
    """The attributes under which both hold modules of one class, with the same shapes and inputs."""
    pairs = [(name, it, getattr(old, name, None)) for name, it in new.state_dict().items() if isinstance(it, nn.Module)]
    fitting = [name for name, own, given in pairs if type(own) is type(given) and _shapes(own) == _shapes(given)]
    return fitting if _same_inputs(old, new) else []


def _shapes(module: Any) -> dict[str, Any]:
    return {key: it.shape for key, it in module.state_dict().items()}


def _same_inputs(old: Updater, new: Updater) -> bool:
    return getattr(old.settings, "critic_observes", None) == getattr(new.settings, "critic_observes", None)


def _beginning(part: Selection) -> Any:
    """A part, with the settings that only say how it begins."""
    cls = type(part.settings)
    return part.part, {
        key: it for key, it in part.changes().items() if key != "part" and declaration(cls, key)["initial"]
    }


def _carry_rows(old: Replay, new: Replay, agent: Agent) -> None:
    """Through `add`, one episode after another, so that any kind of replay can follow any other."""
    rows = np.arange(old.added - len(old), old.added) % old.capacity
    if 0 < len(new) <= len(old) and all(
        np.array_equal(to_host(old.columns[it][rows[: len(new)]]), new.columns[it][: len(new)])
        for it in ("reward", "action")
    ):
        # Both began with the same demonstrations.
        rows = rows[len(new) :]
    if old.frames is not None:
        rows = rows[~old.frames.lost(rows)]
    episode, following = dict[int, int](), old.following[rows].tolist()
    for age, row in enumerate(rows.tolist()):
        episode[following[age]] = episode.setdefault(row, age)
    ages = np.array([episode[row] for row in rows.tolist()], np.int64)
    if old.frames is not None and old.frames.depth > 1:
        # A stack of frames can be stored again only from its episode's beginning.
        whole = to_host(old.columns["first"][rows[ages]])
        rows, ages = rows[whole], ages[whole]
    if len(new) + len(rows) > new.capacity:
        total = len(new) + len(rows)
        tell(f"The replay keeps {new.capacity:,} of {total:,} rows. For all, give updater.buffer_size={total}.", "note")
    order = np.argsort(ages, kind="stable")
    rows, ages, codec = rows[order], ages[order], agent.spaces.observation
    first, last = np.diff(ages, prepend=-1) != 0, np.diff(ages, append=-1) != 0
    size = max(1, min(new.capacity, _BYTES_AT_ONCE // (codec.dtype.itemsize * int(np.prod(codec.shape)))))
    for part in (slice(start, start + size) for start in range(0, len(rows), size)):
        batch = old.batch(rows[part])
        columns = {name: to_host(batch[name]) for name in batch.columns}
        # An episode that was under way ends here, as at a time limit.
        columns |= {"first": first[part], "truncated": columns["truncated"] | (last[part] & ~columns["terminated"])}
        new.add(Steps.from_rows(columns, [len(batch)]))
