"""Which folder holds the run that a config asks for.

The hash covers what is known before a run begins. What its code reads shows only as it runs, so runs of one hash with
other inputs lie side by side: `AGENT-ENV-HASH`, `AGENT-ENV-HASH.2`, and so on.
"""

import contextlib
import glob
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from runner.config.compose import compose
from runner.core.errors import InputError
from runner.identity.current import CurrentInputs
from runner.identity.hashing import Identity, folder_for, identify
from runner.identity.stored import StoredInputs
from runner.parts.config import Config, deciding_parts
from runner.storage.folder import RunFolder
from runner.storage.migrations import commands as earlier_commands

#: So many other seeds are asked what their folder stands for.
_SEEDS_ASKED = 3


@dataclass(frozen=True)
class Found:
    #: For a run of an earlier release, it has the defaults of then.
    config: Config
    identity: Identity
    folder: RunFolder
    #: Why this is another run than the user may expect.
    note: str = ""


def find_run(config: Config) -> Found:
    identity = identify(config)
    first = RunFolder(folder_for(config, identity))
    with contextlib.suppress(InputError):
        if earlier := _of_earlier_release(config, first):
            return earlier
    return Found(config, identity, first) if config.run_dir else _by_inputs(config, identity, first)


def current_inputs(config: Config) -> CurrentInputs:
    return CurrentInputs(config, [it for stage in config.every_stage for it in deciding_parts(stage)])


def stored_identity(folder: RunFolder) -> Identity:
    stored = folder.record["identity"]
    return Identity(stored["settings"], stored["code"], stored["values"])


def changed_settings(folder: RunFolder, config: Config, identity: Identity) -> list[str]:
    """The keys in which a config differs from a run's, in whichever form that stored them."""
    earlier = stored_identity(folder)
    changed = identity.changed_settings(earlier)
    if changed and earlier_commands.began_in_format_1(folder.record):
        return min(changed, identify(earlier_commands.as_named(config)).changed_settings(earlier), key=len)
    return changed


def changed_inputs(study: Path) -> list[str]:
    """What has changed, in words, of all that the runs of a study have read."""
    for folder in {it.dir.parent: it for it in RunFolder.under(study)}.values():
        with contextlib.suppress(InputError):
            current = current_inputs(Config.from_plain(folder.config))
            if changed := current.changed(folder):
                return list(map(current.shown, changed))
    return []


def relatives(folder: RunFolder, config: Config) -> list[StoredInputs]:
    """What this run and some others of its hash have recorded."""
    groups = [] if config.run_dir else _groups(folder.dir.parent).values()
    found = []
    for other in (folder, *(it for group in groups for it in _some_seeds(group))):
        with contextlib.suppress(InputError):
            found.append(StoredInputs.read(other) or StoredInputs())
    return found


def _by_inputs(config: Config, identity: Identity, first: RunFolder) -> Found:
    current, groups, note = current_inputs(config), _groups(first.dir.parent), ""
    free, unreadable = list[RunFolder](), list[RunFolder]()
    for group in groups.values():
        own = RunFolder(group / first.dir.name)
        try:
            changes = {it: _changes(current, it) for it in ([own] if own.exists else _some_seeds(group))}
        except InputError:
            # The launch says what is wrong with it.
            (unreadable if own.exists else free).append(own)
            continue
        if other := next((it for it in changes if changes[it]), None):
            what = ", ".join(dict.fromkeys(map(current.shown, changes[other][:5])))
            note = f"This is a new run: {what} is not known to be as it was for {os.path.relpath(other.dir)}."
        elif own.exists:
            return Found(config, identity, own)
        else:
            free.append(own)
    if unreadable or free or not groups:
        return Found(config, identity, [*unreadable, *free, first][0])
    group = first.dir.parent.with_name(f"{first.dir.parent.name}.{max(groups) + 1}")
    return Found(config, identity, RunFolder(group / first.dir.name), note)


def _changes(current: CurrentInputs, folder: RunFolder) -> list[str]:
    """A run that was resumed on other inputs is the result for neither."""
    return current.changed(folder) or (StoredInputs.read(folder) or StoredInputs()).mixed


def _groups(group: Path) -> dict[int, Path]:
    """The folders of this one's hash, by number."""
    name = group.name.partition(".")[0]
    numbered = {it.suffix[1:]: it for it in group.parent.glob(f"{glob.escape(name)}.*")}
    found = {int(number): it for number, it in numbered.items() if number.isdecimal() and os.path.isdir(it)}
    return dict(sorted((found | ({1: group.with_name(name)} if os.path.isdir(group.with_name(name)) else {})).items()))


def _some_seeds(group: Path) -> list[RunFolder]:
    return [RunFolder(it.parent) for it in itertools.islice(group.glob("seed-*/run.json"), _SEEDS_ASKED)]


def _of_earlier_release(config: Config, first: RunFolder) -> Found | None:
    """The run that this command made when defaults or hashes were otherwise, while its inputs are as they were."""
    if config.fresh or (first.exists and not earlier_commands.began_in_format_1(first.record)):
        return None
    then, folder, note = config, first, ""
    differs = earlier_commands.uses_changed_config(config)
    # An experiment may have had another task, after which its folder is named.
    name = "*" if differs else first.dir.parent.name.rpartition("-")[0]
    others = map(RunFolder, [first.dir] if config.run_dir else first.dir.parents[1].glob(f"{name}-*/{first.dir.name}"))
    if (other := next(others, None)) is None:
        return None
    changed = itertools.chain([other], others) if differs else ()
    earlier = [it for it in changed if it.exists and earlier_commands.began_in_format_1(it.record)]
    if earlier and (not first.exists or changed_settings(first, config, identify(config))):
        then = earlier_commands.with_earlier_configs(config, compose)
        note = "An earlier Runner began this run, and it keeps the defaults of then. For today's, add fresh=true"
        # Where a part's own default has changed, the hash of then does not follow from any config of today.
        folder = next((it for it in earlier if _is_run_of(it, then)), first)
    if not folder.exists:
        hashed = earlier_commands.as_hashed(then)
        if _deciding_values(hashed) == _deciding_values(config):
            return None
        folder = RunFolder(folder_for(hashed, identify(hashed)))
    if not (folder.exists and earlier_commands.began_in_format_1(folder.record)):
        return None
    then = earlier_commands.with_earlier_limit(then, folder.record)
    if changed_settings(folder, then, identity := identify(then)):
        return None
    if not config.run_dir and _changes(current_inputs(then), folder):
        return None
    return Found(then, identity, folder, note)


def _is_run_of(folder: RunFolder, config: Config) -> bool:
    identity = identify(config := earlier_commands.with_earlier_limit(config, folder.record))
    return not (changed_settings(folder, config, identity) or identity.changed_code(stored_identity(folder)))


def _deciding_values(config: Config) -> str:
    return repr([(it.where, it.values) for it in deciding_parts(config)])
