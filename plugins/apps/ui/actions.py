"""What the buttons do to a run: the same requests that the commands leave."""

from nicegui import ui

from runner import InputError

from .root import Root
from .widgets import confirm, in_thread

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
        if action != "resume" or "--accept-code" not in str(error):
            raise
        if not await confirm("Resume with changed code?", str(error).partition("\n")[0], "Resume"):
            return False
        await in_thread(run.resume, None, True)
    return True
