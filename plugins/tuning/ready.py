"""An algorithm's ready space. It goes by the usual names of settings, so a plugin's algorithm has one too."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import runner
from runner import InputError, provisional

from . import rates


def _among(*choices: object) -> Callable[[Any], str]:
    return lambda own: _listed([*choices, *([] if own in choices else [own])])


def _times(*factors: float) -> Callable[[Any], str]:
    return lambda own: _listed(max(2, round(own * it)) if it != 1 else own for it in factors)


def _around(factor: float, most: float = float("inf")) -> Callable[[Any], str]:
    return lambda own: f"tag(log,interval({min(own, float(f'{own / factor:.3g}'))},{min(own * factor, most):.12g}))"


def _listed(values: Iterable[object]) -> str:
    return ",".join(str(it).lower() for it in dict.fromkeys(values))


#: By kind of part and name of setting, what to search around the run's own value, which is always among it.
_USUAL: Mapping[str, Mapping[str, Callable[[Any], str]]] = {
    "agent": {"normalise": _among(False, True)},
    "exploration": {"sigma": _around(3)},
    "updater": {
        "lr": _around(10),
        "gamma": _among(0.9, 0.95, 0.98, 0.99, 0.995),
        "batch_size": _times(0.5, 1, 2, 4),
        "horizon": _times(0.25, 0.5, 1, 2),
        "epochs": _times(0.5, 1, 2),
        "gae_lambda": _among(0.8, 0.9, 0.95, 0.98),
        "entropy": _among(0.0, 0.001, 0.01),
        "clip": _among(0.1, 0.2, 0.3),
        "max_kl": _around(3),
        "n_step": _among(1, 3, 5),
        "tau": _around(5, most=1),
        "target_every": _times(0.1, 0.3, 1, 3),
        "expectile": _among(0.7, 0.8, 0.9),
        "alpha": _around(4),
        "beta": _around(3),
    },
}


def with_ready_axes(space: provisional.Space, rates_only: bool) -> provisional.Space:
    """The space, and every key that its parts offer and the user has left alone."""
    if switch := next((it.key for it in space.axes if it.key in ("agent", "updater")), None):
        raise InputError(f"A ready space is one algorithm's, and {switch} is searched. Run a search for each.")
    config = space.config()
    taken = {key for key, by_user in space.stated().items() if by_user} | {it.key for it in space.axes}
    words = [
        f"{key}={text}"
        for part in (*map(config.part, _USUAL), *(it for it in config.selections() if it.where not in _USUAL))
        for name, text in _offered(part).items()
        if (key := f"{part.where}.{name}") not in taken and ("interval" in text or not rates_only)
    ]
    return provisional.Space([*words, *space.words], section="tune")


def _offered(part: runner.Selection) -> dict[str, str]:
    """A class adds to the usual settings in its `search_space`, and takes one away with None."""
    values, found = part.plain(), {}
    for name, usual in _USUAL.get(part.where, {}).items():
        own = rates.peak(schedule) if (schedule := rates.schedule_in(values.get(name))) else values.get(name)
        # At 0 a rate is switched off, and so is tau at 1.
        if isinstance(own, int | float) and (own or name in ("entropy", "normalise")) and (name, own) != ("tau", 1):
            found[name] = usual(own)
    if not getattr(part.cls, "seeks_reward", True):
        found.pop("gamma", None)
    return {name: text for name, text in (found | getattr(part.cls, "search_space", {})).items() if text}
