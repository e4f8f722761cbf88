"""The short way to the state of Python's global generator gives what its own functions do."""

import random

import pytest

from runner.core import python_random


@pytest.mark.parametrize("by_memory", [True, False])
def test_a_state_is_that_of_getstate_and_gives_the_same_draws_again(monkeypatch, by_memory):
    assert python_random._MEMORY is not None
    monkeypatch.setattr(python_random, "_MEMORY", python_random._MEMORY if by_memory else None)

    def draws(source):
        return [source.gauss(), *(source.random() for _ in range(700))]

    random.seed(3)
    other = random.Random(3)
    assert random.gauss() == other.gauss()
    state = python_random.get_state()
    assert python_random.unpacked(state) == other.getstate()
    expected = draws(other)
    for _ in range(2):
        assert draws(random) == expected
        python_random.set_state(state)
