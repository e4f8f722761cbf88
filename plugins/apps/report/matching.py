"""Finding the runs that each rule means. A rule that means none is a mistake."""

from collections.abc import Callable, Sequence

import runner
from runner import InputError

from .entries import Entry
from .rules import Rule


def runs_of(
    rules: Sequence[Rule], entries: Sequence[Entry], names: Callable[[Entry], Sequence[str]]
) -> dict[Rule, list[Entry]]:
    """A run belongs to the rule that describes it most exactly, and of equals to the first."""
    found: dict[Rule, list[Entry]] = {rule: [] for rule in rules}
    fitting: dict[Rule, Rule] = {}
    for entry in entries if rules else ():
        fits = {rule: max(it.fit(entry, names(entry)) for it in rule.matches) for rule in rules}
        if fits[best := max(fits, key=fits.__getitem__)]:
            found[best].append(entry)
            fitting |= {rule: best for rule in rules if fits[rule]}
    for rule in (it for it in rules if not found[it]):
        if rule not in fitting:
            raise InputError(_why_none(rule, entries, sorted({name for it in entries for name in names(it) if name})))
        if fitting[rule].name != rule.name:
            raise InputError(f"{rule.place}: the runs of {rule.name} all belong to {fitting[rule].name}. Remove one.")
    return found


def _why_none(rule: Rule, entries: Sequence[Entry], names: Sequence[str]) -> str:
    keys = {key.removesuffix(".name") for entry in entries for key in entry.values}
    for key in (word.partition("=")[0] for match in rule.matches for word in match.words if "=" in word):
        if key not in keys and all(it.shown(key) is None for it in entries):
            return (
                f"{rule.place}: no run has a setting {key}.{runner.suggest(key, [*keys, 'colour', 'range', 'match'])}"
            )
    more = f"\n  and {len(names) - 20:,} more" * (len(names) > 20)
    wanted = " or ".join(it.text for it in rule.matches)
    return f"{rule.place}: no run matches {wanted}. There are:" + "".join(f"\n  {it}" for it in names[:20]) + more
