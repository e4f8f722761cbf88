"""How each group looks and is called in figures. It has the same colour and dashes in all, so they read in grey too."""

from typing import NamedTuple

from .comparison import Comparison

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933")
#: The lengths of dashes and gaps, in widths of the line.
_DASHES = ((), (4, 1.6), (6, 1.6, 1, 1.6), (1, 1.4))
_GREYS = ("#222222", "#777777")


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...]


def styles(comparison: Comparison) -> dict[str, Style]:
    """For the groups that are drawn, in their order. Colours go by name and not by rank, so more seeds swap none."""
    given = {rule.name: rule.colour for rule in comparison.rules.groups if rule.colour}
    by_name = sorted(comparison.drawn, key=lambda it: (comparison.place(it), it))
    baselines = [it for it in by_name if comparison.is_baseline(it)]
    free = [it for it in _COLOURS if it.lower() not in given.values()] or list(_COLOURS)
    found = {it: Style(_GREYS[n % 2], _DASHES[3 - n % 3]) for n, it in enumerate(baselines)}
    for n, group in enumerate(it for it in by_name if it not in baselines):
        found[group] = Style(free[n % len(free)], _DASHES[(n + n // len(_COLOURS)) % len(_DASHES)])
    return {it: Style(given.get(it, found[it].colour), found[it].dashes) for it in comparison.drawn}


def curve_name(comparison: Comparison, group: str) -> str:
    return _name(comparison, group) + " (on its training env)" * (group in comparison.drawn_from_another_env)


def score_name(comparison: Comparison, group: str) -> str:
    return _name(comparison, group) + cut_short(comparison.capped(group, comparison.shared))


def metric_name(comparison: Comparison) -> str:
    kind, _, name = comparison.metric.partition("/")
    usual = {"episode": f"training {name}", "eval": f"evaluation {name}"}.get(kind, comparison.metric)
    return comparison.rules.options.ylabel or usual


def cut_short(episodes: int) -> str:
    return f" ({episodes:,} cut short)" if episodes else ""


def _name(comparison: Comparison, group: str) -> str:
    """A name that the user gave stays as it is."""
    entries = comparison.members[group]
    if any(entry.label for entry in entries):
        return group
    if comparison.is_baseline(group):
        return f"{group} (baseline)"
    tuned = {entry.preset != "none" for entry in entries}
    if "preset=" in group or not any(tuned):
        return group
    return f"{group} (preset)" if all(tuned) else f"{group} (preset on some tasks)"
