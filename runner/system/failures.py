"""What is shown and recorded of an exception that ends a command, a job or a worker's call."""

import contextlib
import signal
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from runner.core.errors import InputError, RunError, tell
from runner.system.user_code import OWN_PACKAGES, is_installed


def report(error: BaseException) -> int:
    """Tell the user of it, and return the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "number", signal.SIGINT)
    if isinstance(error, InputError | RunError | SystemExit):
        tell(cause_of(error), "error")
    else:
        tell(traceback_of(error))
    return 2 if isinstance(error, InputError) else 1


def cause_of(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        frames = list(traceback.walk_tb(error.__traceback__))
        frame, line = next((it for it in reversed(frames) if _is_users(it[0].f_globals)), frames[-1])
        call = f"sys.exit({'' if error.code is None else repr(error.code)})"
        place = f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}, line {line})"
        return f"{call} was called in {place}.\nThat would end the run. Return, or raise an exception, instead."
    return str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def exit_as_failure() -> Iterator[None]:
    """A `sys.exit` in the user's code must not pass for the end of the work, least of all with status 0."""
    try:
        yield
    except SystemExit as error:
        raise RunError(cause_of(error)) from error


def is_usage_exit(error: BaseException) -> bool:
    """Whether argparse is ending a command, having shown its help or refused its arguments."""
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, SystemExit) and modules[-1] == "argparse" and "runner.system.user_code" not in modules


def traceback_of(error: BaseException) -> str:
    """From the first call into the user's own code. If there is none, the fault may be Runner's, so all is shown."""
    link = error.__traceback__
    while link is not None and not _is_users(link.tb_frame.f_globals):
        link = link.tb_next
    return "".join(traceback.format_exception(type(error), error, link or error.__traceback__)).rstrip()


def _is_users(module: dict[str, object]) -> bool:
    file, package = module.get("__file__"), str(module.get("__name__")).partition(".")[0]
    return isinstance(file, str) and package not in OWN_PACKAGES and not is_installed(Path(file).resolve())


def exit_status(work: Callable[[], int | None]) -> int:
    """Do the work, and report how it ended."""
    try:
        return work() or 0
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if is_usage_exit(error):
            raise
        return report(error)
