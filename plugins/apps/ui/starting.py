"""Starting a run, a sweep or a search. Nothing that is there already is opened or resumed without a word."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from nicegui import ui

from runner import InputError

from .root import Root, is_among
from .sweeps import Sweep
from .widgets import address, choose, confirm, in_thread
from .workers import queries

_AGAIN = "Train again"
#: Seconds for which the form waits to show a sweep's refusal. A later one is shown on the sweep's own page.
_PATIENCE = 120


async def start_and_open(root: Root, words: Sequence[str], working_dir: str = ".") -> None:
    """Start a run, and go to its page once it is training. Relative paths in the words lead from `working_dir`."""
    words = [f"root={root.shown if Path(working_dir).resolve() == Path.cwd() else root.dir}", *words]
    folder, state = await queries.call("find", words, root.dir, working_dir)
    name, is_live = root.name(folder), state in ("running", "paused")
    if state is not None:
        usual = "Open it" if is_live or state == "finished" else "Resume it"
        detail = name + "\n\nFor another run, change the seed or the study."
        detail += "" if is_live else " Training again moves this one aside, and deletes nothing."
        answer = await choose(
            f"A run with these settings is already there ({state})", detail, [_AGAIN, usual][is_live:]
        )
        if answer is None:
            return
        words += ["fresh=true"] * (answer == _AGAIN)
    if not is_live:
        await queries.call("start", words, root.dir, working_dir)
        while not await queries.call("has_started", folder):
            await asyncio.sleep(0.2)
    ui.navigate.to(address("/run", name=name))


async def start_sweep_and_open(root: Root, words: Sequence[str], study: str) -> None:
    """`words` are all that follows `runner`. It goes to the study's page once a run is training."""
    runs = await queries.call("plan", words, root.dir, study)
    sweep, rows = Sweep(root, study), await in_thread(root.rows)
    is_new, finished = not sweep.record, {row["name"] for row in rows if row["state"] == "finished"}
    if runs and finished >= set(runs) and "fresh=true" not in words:
        detail = "To train them again, choose another study."
        if not await choose(f"All {len(runs):,} runs of this sweep have already finished", detail, ["Open it"]):
            return
    if not is_new and sweep.record["words"] != words and sweep.summary(rows)["state"] == "paused":
        detail = f"{sweep.summary(rows)['command']}\n\nIts runs stay, but the page will no longer resume it."
        if not await confirm(f"Replace the paused sweep in {study}?", detail, "Replace"):
            return
    await in_thread(lambda: sweep.start(words, runs))
    began = time.monotonic()
    while sweep.alive and time.monotonic() - began < _PATIENCE:
        if any(it["state"] == "running" and is_among(it["name"], {study}) for it in await in_thread(root.rows)):
            break
        await asyncio.sleep(0.3)
    if refusal := sweep.refusal:
        if is_new:
            sweep.forget()
        raise InputError(refusal)
    ui.navigate.to(address("/compare", runs=study))
