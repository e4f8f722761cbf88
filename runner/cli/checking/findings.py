"""What a check found."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from runner.core.errors import InputError, RunError
from runner.system.failures import cause_of, traceback_of


@dataclass(frozen=True)
class Finding:
    """`seen` is what was measured. `meaning` says what that usually means, and is shown unless the check passed."""

    name: str
    verdict: Literal["ok", "FAILED", "warning", "skipped"]
    seen: str
    meaning: str = ""
    #: What the code under test raised, if it did.
    cause: str = ""

    @classmethod
    def of(cls, name: str, passed: bool, seen: str, meaning: str) -> "Finding":
        return cls(name, "ok", seen) if passed else cls(name, "FAILED", seen, meaning)

    def __str__(self) -> str:
        first, _, rest = self.seen.partition("\n")
        more = "\n".join(filter(None, [rest, textwrap.fill(self.meaning, 88)]))
        return f"  {self.verdict:<8} {self.name}: {first}" + textwrap.indent(more and f"\n{more}", " " * 11)


#: A title, and the findings under it, which are made as they are read.
Section = tuple[str, Iterable[Finding]]


def attempt(name: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """The findings of one check. If the code under test raises, that is the finding, and the other checks go on."""
    try:
        yield from check()
    except (InputError, RunError) as error:
        yield Finding(name, "FAILED", str(error), cause=cause_of(error))
    except Exception as error:
        yield Finding(name, "FAILED", f"it raised {type(error).__name__}\n{traceback_of(error)}", cause=cause_of(error))
