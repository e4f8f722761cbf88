"""Try each kind of part on this machine's GPU, or on another device, with tiny runs. Nothing is kept."""

import contextlib
import io
import re
import tempfile
import textwrap
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import runner
from runner import InputError, RunError, provisional, setting


@dataclass
class Settings:
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.")


def main(words: Sequence[str]) -> int:
    parser = runner.Parser("selftest", __doc__)
    parser.add_settings(Settings)
    parser.add_argument("words", nargs="*", metavar="WORD", help="device=NAME, and words of the only checks to make")
    given = parser.read(words).words
    asked = next((it.removeprefix("device=") for it in reversed(given) if it.startswith("device=")), "auto")
    wanted = [it for it in given if not it.startswith("device=")]

    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", asked):
        parser.error(f"device must be auto, cpu, cuda or cuda:N, not {asked!r}.")

    if word := next((it for it in wanted if re.fullmatch(r"auto|cpu|gpu|cuda(:[0-9]+)?", it)), None):
        parser.error(f"{word} names no check. Did you mean device={word.replace('gpu', 'cuda')}?")

    import torch

    from .checks import CHECKS

    for word in wanted:
        if not any(word in name for name in CHECKS):
            known = {it.strip(",") for name in CHECKS for it in name.split()}
            parser.error(f"No check has {word} in its name.{runner.suggest(word, known)}")
    device = provisional.choose_device(asked)
    if device == "cpu":
        print("On the CPU" + ", as torch sees no GPU here" * (asked == "auto"), flush=True)
    else:
        print(f"On {device}: {torch.cuda.get_device_name(device)}, torch {torch.__version__}", flush=True)
    verdicts: Counter[str] = Counter()
    for name, check in CHECKS.items():
        if not wanted or any(word in name for word in wanted):
            verdict, seen = _attempt(check, device)
            first, _, rest = seen.partition("\n")
            print(f"  {verdict:<8} {name}: {first}" + textwrap.indent(rest and f"\n{rest}", " " * 11), flush=True)
            verdicts[verdict] += 1
    print(f"Passed {verdicts['ok']}, failed {verdicts['FAILED']}, skipped {verdicts['skipped']}.")
    return 1 if verdicts["FAILED"] else 0


def _attempt(check: Callable[[str, Path], str], device: str) -> tuple[str, str]:
    """In an empty folder, where none of the user's configs can change the runs."""
    from .checks import CannotCheckError

    with (
        tempfile.TemporaryDirectory(prefix="runner-selftest-") as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        try:
            return "ok", check(device, Path(folder))
        except CannotCheckError as error:
            return "skipped", str(error)
        except (InputError, RunError) as error:
            return "FAILED", str(error)
        except Exception as error:
            return "FAILED", f"it raised {type(error).__name__}\n{traceback.format_exc().rstrip()}"
