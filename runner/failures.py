"""What is shown and recorded of an exception that ends a command, a job or a worker's call."""

import signal
import traceback
from pathlib import Path

from runner.errors import InputError, RunError, tell
from runner.user_code import OWN_PACKAGES, is_installed


def report(error: BaseException) -> int:
    """Tell the user of it, and return the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "number", signal.SIGINT)
    if isinstance(error, InputError | RunError):
        tell(str(error), "error")
    else:
        tell(traceback_of(error))
    return 2 if isinstance(error, InputError) else 1


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"


def traceback_of(error: BaseException) -> str:
    """From the first call into the user's own code. If there is none, the fault may be Runner's, so all is shown."""
    link = error.__traceback__
    while link is not None and not _is_users(link.tb_frame.f_globals):
        link = link.tb_next
    return "".join(traceback.format_exception(type(error), error, link or error.__traceback__)).rstrip()


def _is_users(module: dict[str, object]) -> bool:
    file, package = module.get("__file__"), str(module.get("__name__")).partition(".")[0]
    return isinstance(file, str) and package not in OWN_PACKAGES and not is_installed(Path(file).resolve())
