"""What a worker says when a call fails."""

import contextlib

import pytest

from runner import RunError
from runner.system.workers import Worker


def test_the_first_line_which_is_all_that_a_table_of_runs_shows_names_the_exception():
    with contextlib.closing(Worker("fractions:Fraction", 1, 0)) as worker, pytest.raises(RunError) as raised:
        worker.receive()
    assert str(raised.value).startswith("A worker raised ZeroDivisionError: Fraction(1, 0)\nTraceback")
