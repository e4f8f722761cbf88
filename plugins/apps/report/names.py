"""Naming each run's task and group by the settings in which it differs from the others."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import runner
from runner import provisional

from .entries import TRAINED_ON, Entry, grouped, is_under
from .matching import runs_of
from .rules import Rule, Rules

#: The role of a run that the rules leave out.
LEFT_OUT = "left out"
ONE_PARENT = " (one parent)"
_NOT_SETTINGS = ("seed", "agent.name", "env.name", "env.part")


def name_entries(entries: Sequence[Entry], rules: Rules) -> None:
    """First by what differs. Labels and rules then replace those names."""
    known, same_task = {key for it in entries for key in it.task_keys()}, rules.options.same_task
    for given in same_task:
        if not any(is_under(key, [given]) for key in known):
            hint = runner.suggest(given, known) or f" These do: {', '.join(sorted(known))}"
            raise runner.InputError(f"--same-task {given} names nothing that tells tasks apart.{hint}")
    _name_tasks(entries, same_task)
    _name_groups(entries, same_task)
    # Every rule is read against the usual names.
    left = runs_of(rules.leave_out, entries, lambda it: (it.group, it.label, it.task))
    groups = runs_of(rules.groups, entries, lambda it: (it.group, it.label))
    tasks = runs_of(rules.tasks, entries, lambda it: (it.task,))
    for entry in itertools.chain(*left.values()):
        entry.role = LEFT_OUT
    for rule, same in groups.items():
        for entry in same:
            entry.label = rule.name
    for rule, same in tasks.items():
        _rename_task(rule, {it.task for it in same if it.role != LEFT_OUT}, entries)
    _name_labelled(entries, same_task)


def _name_groups(entries: Sequence[Entry], same_task: Sequence[str]) -> None:
    # A scripted agent is named with its file, as many are called `act`. Its runs that failed get the same name.
    files = {it.agent_part: Path(it.agent_part).name for it in entries if it.is_baseline and ".py:" in it.agent_part}
    agents = grouped(entries, lambda it: (files.get(it.agent_part, it.agents), it.imported_from))
    for (agent, library), same in agents.items():
        # A search's trials differ in many keys, which would swell the names of the runs that count.
        of_all, of_counting = (_varied(it or same, same_task) for it in (same, [it for it in same if not it.role]))
        for entry in same:
            keys = of_all if entry.role else of_counting
            entry.group = _label(f"{agent} ({library})" if library else agent, entry, keys)
    _add_origins(entries)


def _name_labelled(entries: Sequence[Entry], same_task: Sequence[str]) -> None:
    """A label pools runs over tasks. Where they differ on one task, it is followed by what differs."""
    labels = {it.label for it in entries}
    for name, same in grouped(entries, lambda it: it.label or it.group).items():
        if name in labels:
            counting = [it for it in same if not it.role] or same
            keys = _differing(list(grouped(counting, lambda it: it.task).values()), ["agent.name"])
            keys += _varied(counting, same_task, keys)
            for entry in same:
                entry.group = _label(name, entry, keys)
            _add_origins(same)


def _add_origins(entries: Sequence[Entry]) -> None:
    # One config has numbered folders when it ran on other inputs. If they were not the env's, they make groups.
    for cell in grouped(entries, lambda it: (it.task, it.group, it.folder.dir.parent.parent)).values():
        numbered = {it.folder.dir.parent.name for it in cell if it.values.get("run_dir") is None}
        for entry in cell if len(numbered) > len({Path(it).stem for it in numbered}) else ():
            entry.group += f" inputs={entry.folder.dir.parent.suffix[1:] or 1}"
    # Seeds with one parent say nothing of how much parents vary, so they stand for that parent alone.
    for cell in grouped((it for it in entries if not it.role), lambda it: (it.task, it.group)).values():
        for parent, children in (families := grouped(cell, lambda it: it.parent)).items():
            for entry in children if parent and len({it.seed for it in children}) > 1 else ():
                if len(families) > 1:
                    entry.group += f" (parent {parent[:6]})"
                elif not entry.label:
                    entry.group += ONE_PARENT


def _rename_task(rule: Rule, tasks: set[str], entries: Sequence[Entry]) -> None:
    if len(tasks := tasks | {it.task for it in entries if it.task == rule.name}) > 1:
        raise runner.InputError(
            f"{rule.place}: {rule.name} would name {len(tasks)} tasks, whose scores do not compare: "
            f"{'; '.join(sorted(tasks))}.\nName each, or list the key that differs under same_task."
        )
    for entry in entries:
        entry.task = rule.name if entry.task in tasks else entry.task


def _name_tasks(entries: Sequence[Entry], same_task: Sequence[str]) -> None:
    """A task has the name of its config, and the settings that tell it from others of that name."""

    def name(same: Sequence[Entry], otherwise: str) -> str:
        return min((it.values["env.name"] for it in same if "env.part" in it.values), default=otherwise)

    def keys(same: Sequence[Entry]) -> list[str]:
        every = sorted({key for it in same for key in it.task_keys() if not is_under(key, same_task)})
        return [key for key in every if len({it.of_task(key) for it in same}) > 1]

    for env, same in grouped(entries, lambda it: str(it.values.get("env.id") or it.values["env.name"])).items():
        for alike in grouped(same, lambda it: it.shown("env.code")).values():
            for entry, variant in zip(alike, provisional.task_variants([it.folder for it in alike]), strict=True):
                entry.env_inputs = variant
        usual, varied = name(same, env), keys(same)
        for alike in grouped(same, lambda it: tuple(map(it.of_task, varied))).values():  # noqa: B023
            for entry in alike:
                entry.task = name(alike, usual)
    for task, same in grouped(entries, lambda it: it.task).items():
        varied = keys(same)
        for entry in same:
            entry.task = _label(task, entry, [key for key in varied if entry.of_task(key) is not None])


def _varied(entries: Sequence[Entry], same_task: Sequence[str], known: Sequence[str] = ()) -> list[str]:
    """The settings that tell one agent's runs apart on some task, besides those that are `known` to.

    What differs only between tasks is tuning, not a variant. And where a preset or a part differs, the many settings
    that come with it are not listed too.
    """
    deciding = {key for it in entries for key in it.record["identity"]["settings"]}
    # Runs of two versions may differ in a default. A key that only the later one has is no difference.
    deciding |= set.intersection(*({*it.record["identity"]["values"]} & it.values.keys() for it in entries))
    parts = {f"{key.partition('.')[0]}.name" for key in deciding}
    of_task = {key for it in entries for key in it.task_keys()}
    of_method = sorted(key for key in of_task if is_under(key, same_task))
    levels = (
        sorted(parts & entries[0].values.keys()),
        ["preset"],
        sorted(deciding),
        ["code", "evaluator.explore", "evaluator.env.masks", "wrappers"],
        sorted({key for it in entries for key in it.values if key.startswith(TRAINED_ON)}),
        of_method,
    )
    of_tasks = {".".join(key.split(".")[:2]) for key in of_task - set(of_method)}
    varied: list[str] = []

    def kind(entry: Entry) -> tuple[str | None, ...]:
        return entry.task, *map(entry.shown, [*known, *varied])

    for level in levels:
        alike = grouped(entries, kind)
        keys = [key for key in level if key not in (*_NOT_SETTINGS, *varied)]
        keys = [key for key in keys if ".".join(key.split(".")[:2]) not in of_tasks]
        varied += _differing(list(alike.values()), keys)
    return varied


def _differing(sets: Sequence[Sequence[Entry]], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if any(len({it.shown(key) for it in same}) > 1 for same in sets)]


def _label(name: str, entry: Entry, keys: Sequence[str]) -> str:
    settings = [
        f"{key.removesuffix('.name').removesuffix('.part')}={entry.shown(key)}"
        for key in keys
        if entry.shown(key) is not None
    ]
    return " ".join([name, *settings])
