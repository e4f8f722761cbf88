"""How demons are written in a config, and the flat list that this stands for."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import runner
from runner import InputError, setting

KINDS = ("cumulant", "continuation", "policy")
MOST_DEMONS = 100_000
#: The other keys of predictions.json.
_RESERVED = ("format", "states")
_NAME = re.compile(r"\w[\w-]{0,79}", re.ASCII)
_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})")
#: The setting of `constant` that a bare number gives.
_NUMBER = {"cumulant": "value", "continuation": "gamma"}


@dataclass
class Declaration:
    cumulant: Any = setting("reward", "What it sums: a number, a name, or {name: ..., SETTING: ...}.")
    continuation: Any = setting(0.99, "For how long: a discount, a name, or {name: ..., SETTING: ...}.")
    policy: Any = setting("behaviour", "Under which policy: a name, or {name: ..., SETTING: ...}.")
    scale: float = setting(1.0, "A factor on the cumulant.")
    trace: float | None = setting(None, "λ of its returns. If null, 1 with n_step and 0.9 without.", low=0, high=1)
    n_step: int | None = setting(None, "Its returns bootstrap after at most so many steps.", low=1, high=1000)
    weight: float = setting(1.0, "Its factor in the horde's loss.", low=0)
    trains_encoder: bool | None = setting(None, "Whether its gradient reaches the encoder; the horde's if null.")
    each: dict[str, Any] = setting({}, "Makes a family, with a demon for each combination of these values.")


@dataclass
class HordeSettings:
    demons: dict[str, Declaration] = setting(
        {"value": {}},
        "By name, with: cumulant, continuation, policy, scale, trace, n_step, weight, trains_encoder, each.",
    )
    hidden: list[int] = setting([64], "Hidden layers that the demons share, after the encoder.", low=1, high=65_536)
    trains_encoder: bool = setting(False, "Whether the gradient of a demon that does not say reaches the encoder.")
    correction: bool = setting(True, "Correct for the gap between a demon's policy and the behaviour.")


@dataclass(frozen=True)
class Demon:
    name: str
    declared: Declaration
    trains_encoder: bool
    cumulant: runner.Selection
    continuation: runner.Selection
    policy: runner.Selection

    @property
    def is_control(self) -> bool:
        return bool(self.policy.cls.follows == "greedy")


def demons_of(horde: runner.Selection) -> list[Demon]:
    """Those that train the encoder, then the rest, each by name: the order in a file is not part of a run."""
    settings, shared, demons = horde.settings, dict[str, runner.Selection](), dict[str, Demon]()
    if not settings.demons:
        raise InputError(f"{horde.where}.demons is empty. Declare one, such as {{value: {{cumulant: reward}}}}")

    def select(family: str, kind: str, node: dict[str, Any]) -> runner.Selection:
        text = repr((kind, sorted(node.items())))
        if text not in shared:
            shared[text] = horde.select(kind, f"demons.{family}.{kind}", node)
        return shared[text]

    for family, declared in sorted(settings.demons.items()):
        where = f"{horde.where}.demons.{family}"
        if not _NAME.fullmatch(family) or family in _RESERVED:
            raise InputError(f"{where} needs another name: letters, digits, _ and -, and not {' or '.join(_RESERVED)}.")
        trains_encoder = settings.trains_encoder if declared.trains_encoder is None else declared.trains_encoder
        for number, nodes in enumerate(_members(declared, where, MOST_DEMONS - len(demons))):
            name = f"{family}_{number}" if declared.each else family
            if name in demons:
                raise InputError(f"{where} gives a second demon named {name}. Rename one of the two.")
            demons[name] = Demon(name, declared, trains_encoder, *(select(family, it, nodes[it]) for it in KINDS))
    return sorted(demons.values(), key=lambda demon: not demon.trains_encoder)


def distinct(selections: Sequence[runner.Selection]) -> list[runner.Selection]:
    return list({id(selection): selection for selection in selections}.values())


def parts_of(horde: runner.Selection) -> list[runner.Selection]:
    """What a horde answers to `inner_parts`."""
    return distinct([getattr(demon, kind) for demon in demons_of(horde) for kind in KINDS])


def _members(declared: Declaration, where: str, room: int) -> Iterator[dict[str, dict[str, Any]]]:
    """The three parts of each demon of a family. Keys count in alphabetical order, the last one fastest."""
    options = dict(sorted(_options(declared.each, f"{where}.each")))
    if math.prod(map(len, options.values())) > room:
        raise InputError(f"{where} brings the horde above its limit of {MOST_DEMONS:,} demons.")
    for values in itertools.product(*options.values()):
        nodes = {kind: _as_mapping(kind, getattr(declared, kind)) for kind in KINDS}
        for key, value in zip(options, values, strict=True):
            kind, _, name = key.partition(".")
            nodes[kind] = nodes[kind] | {name: value} if name else _as_mapping(kind, value)
        yield nodes


def _options(each: dict[str, Any], where: str, prefix: str = "") -> Iterator[tuple[str, Sequence[Any]]]:
    for name, values in each.items():
        key = prefix + name
        if key.partition(".")[0] not in KINDS:
            raise InputError(f"{where}.{key} must begin with one of {', '.join(KINDS)}, such as cumulant.index")
        if isinstance(values, dict):
            yield from _options(values, where, f"{key}.")
            continue
        span = _RANGE.fullmatch(values) if isinstance(values, str) else None
        values = range(int(span[1]), int(span[2]) + 1) if span else values
        if not (isinstance(values, list | range) and values):
            raise InputError(f"{where}.{key} must be a list, or whole numbers written as 0..9, and not empty.")
        yield key, values


def _as_mapping(kind: str, node: Any) -> dict[str, Any]:
    if isinstance(node, int | float) and kind in _NUMBER:
        return {"name": "constant", _NUMBER[kind]: node}
    return node if isinstance(node, dict) else {"name": node}
