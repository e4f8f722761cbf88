"""Naming each run's task and group by the settings in which it differs from the others."""

from collections.abc import Sequence
from pathlib import Path

import runner
from runner import provisional

from .entries import TRAINED_ON, Entry, grouped, is_under

_NOT_SETTINGS = ("seed", "agent.name", "env.name", "env.part")


def name_entries(entries: Sequence[Entry], same_task: Sequence[str] = ()) -> None:
    """`same_task` are keys that the user holds to leave the task as it is."""
    known = {key for it in entries for key in it.task_keys()}
    for given in same_task:
        if not any(is_under(key, [given]) for key in known):
            hint = runner.suggest(given, known) or f" These do: {', '.join(sorted(known))}"
            raise runner.InputError(f"--same-task {given} names nothing that tells tasks apart.{hint}")
    _name_tasks(entries, same_task)
    # A rule is named with its file, as many are called `act`. Its runs that failed get the same name.
    rules = {it.agent_part: Path(it.agent_part).name for it in entries if it.is_baseline and ".py:" in it.agent_part}
    agents = grouped(entries, lambda it: (rules.get(it.agent_part, it.values["agent.name"]), it.imported_from))
    for (agent, library), same in agents.items():
        keys = _varied(same, same_task)
        for entry in same:
            entry.group = _label(f"{agent} ({library})" if library else agent, entry, keys)
    # One config has numbered folders when it ran on other inputs. If they were not the env's, they make groups.
    for cell in grouped(entries, lambda it: (it.task, it.group, it.folder.dir.parent.parent)).values():
        numbered = {it.folder.dir.parent.name for it in cell if it.values.get("run_dir") is None}
        for entry in cell if len(numbered) > len({Path(it).stem for it in numbered}) else ():
            entry.group += f" inputs={entry.folder.dir.parent.suffix[1:] or 1}"
    # Seeds with one parent say nothing of how much parents vary, so they stand for that parent alone.
    for cell in grouped((it for it in entries if not it.role), lambda it: (it.task, it.group)).values():
        for parent, children in (families := grouped(cell, lambda it: it.parent)).items():
            for entry in children if parent and len({it.seed for it in children}) > 1 else ():
                entry.group += " (one parent)" if len(families) == 1 else f" (parent {parent[:6]})"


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


def _varied(entries: Sequence[Entry], same_task: Sequence[str]) -> list[str]:
    """The settings that tell one agent's runs apart on some task.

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
        return entry.task, *map(entry.shown, varied)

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
