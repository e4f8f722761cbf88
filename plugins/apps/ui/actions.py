"""What the buttons do to a run: the same requests that the commands leave."""

import os

from nicegui import ui

import runner
from runner import InputError

from .advice import for_page
from .root import Root
from .starting import start_and_open
from .widgets import choose, confirm, in_thread

#: By action: its icon, and the states in which it is offered.
ACTIONS = {
    "pause": ("pause", ("running",)),
    "resume": ("play_arrow", ("paused", "stopped", "dead", "failed")),
    "evaluate": ("fact_check", ("running", "paused")),
    "save": ("save", ("running", "paused")),
    "stop": ("stop", ("running", "paused")),
    "delete": ("delete_outline", ("stopped", "dead", "failed", "finished")),
}
_TIMEOUT = 60
_ANEW = "Start a new run"


async def act(root: Root, name: str, action: str) -> bool:
    """Returns whether it was done."""
    run = root.run(name)
    if action == "delete":
        detail = f"{name}\n\nIts checkpoints, policy, metrics and figures are removed for good. "
        detail += "Any other file in its folder stays, and MLflow keeps its own copy."
        if sure := await confirm("Delete this run?", detail, "Delete"):
            await in_thread(root.delete, name)
        return sure
    if action not in ACTIONS:
        return False
    try:
        await in_thread(getattr(run, action), _TIMEOUT)
    except TimeoutError:
        ui.notify(f"The run is busy. It will {action} as soon as it can.")
        return False
    except InputError as error:
        if action != "resume" or run.alive:
            raise
        return await _resume_otherwise(root, run, error)
    return True


async def _resume_otherwise(root: Root, run: runner.RunHandle, refusal: InputError) -> bool:
    """A run goes on only with the games, data and settings that it began with. Other code needs a person's consent."""
    cause = for_page(str(refusal))
    if "holds another run" in cause:
        changed = "Its games or their ranking have changed" if "reward." in cause else "What it reads has changed"
        cause = f"{changed} since it began:\n" + cause.partition("\n")[2].replace(
            "reward.trex.files", "the ranked games"
        )
    answers = [_ANEW, *["Resume all the same"] * ("--accept-code" in str(refusal))]
    answer = await choose("This run cannot go on as it was", f"{cause}\n\nA new run leaves this one as it is.", answers)
    if answer == _ANEW:
        working_dir = run.record.get("working_dir", "")
        words = [str(run.dir / "config.yaml"), "run_dir=null"]
        await start_and_open(root, words, working_dir if os.path.isdir(working_dir) else ".")
    elif answer:
        await in_thread(run.resume, None, True)
    return answer is not None
