"""Intervals, schedules and random streams."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import Cadence, Counters, Interval, Schedule
from runner.core.streams import Streams
from runner.provisional import Budget

RATES = st.floats(-1e6, 1e6)


@pytest.mark.parametrize(
    ("text", "amount", "unit"),
    [
        (5000, 5000, "steps"),
        ("1e4", 10_000, "steps"),
        ("20episodes", 20, "episodes"),
        ("1 update", 1, "updates"),
        ("90s", 90, "seconds"),
        ("10min", 600, "seconds"),
        ("0.5h", 1800, "seconds"),
        ("2 Hours", 7200, "seconds"),
        (".5 minutes", 30, "seconds"),
    ],
)
def test_an_interval_is_read_in_its_unit(text, amount, unit):
    assert Interval.parse(text) == Interval(amount, unit)


@given(st.integers(1, 10**12), st.sampled_from(["", "episodes", "updates", "s", "min", "h"]))
def test_an_interval_survives_being_stored(amount, unit):
    interval = Interval.parse(f"{amount}{unit}")
    assert Interval.parse(interval.plain()) == interval


@given(st.text("0123456789._e+-: sminhlearf", max_size=12), st.sampled_from([Interval, Schedule]))
def test_any_text_is_understood_or_refused_with_the_valid_forms(text, cls):
    try:
        parsed = cls.parse(text)
    except ValueError as error:
        assert "such as" in str(error)
    else:
        assert cls.parse(parsed.plain()) == parsed


def test_an_interval_fires_when_crossed_and_not_only_when_hit():
    cadence = Cadence(Interval(501))
    assert sum(cadence.due(Counters(steps=steps)) for steps in range(10, 5011, 10)) == 10


@given(st.integers(1, 50), st.lists(st.integers(0, 120)))
def test_a_cadence_counts_every_multiple_whatever_the_strides_and_resumes(every, strides):
    cadence, fired = Cadence(Interval(every)), 0
    for steps in itertools.accumulate(strides):
        fired += cadence.due(Counters(steps=steps))
        state, cadence = cadence.state_dict(), Cadence(Interval(every))
        cadence.load_state_dict(state)
    assert fired == sum(strides) // every


def test_a_schedule_arrives_at_its_share_of_the_budget():
    rate = Schedule.parse("linear:1:0.04:0.16")
    assert [rate(progress) for progress in (0, 0.08, 0.16, 1)] == pytest.approx([1, 0.52, 0.04, 0.04])


@given(RATES, RATES, st.floats(1e-3, 1), st.floats(0, 1))
def test_a_schedule_stays_between_its_ends_and_survives_being_stored(start, end, share, progress):
    rate = Schedule.parse(f"linear:{start}:{end}:{share}")
    assert (rate(0), rate(1)) == (start, end)
    assert min(start, end) - 1e-9 <= rate(progress) <= max(start, end) + 1e-9
    assert Schedule.parse(rate.plain()) == rate


def test_the_first_limit_reached_spends_the_budget():
    assert Budget(steps=100, episodes=10).spent(Counters(steps=20, episodes=5)) == 0.5
    assert Budget(steps=100, updates=2).spent(Counters(steps=20, updates=3)) == 1


def test_no_two_seeds_or_paths_share_a_stream():
    paths = [(), (0,), (1,), ("0",), (0, 1), (1, 0), ("a", "b"), ("ab",)]
    seeds = [Streams(root).seed(*path) for root in range(10) for path in paths]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("cosine:1:0", [1, (2 + 2**0.5) / 4, 0.5, (2 - 2**0.5) / 4, 0]),
        ("cosine:3:1:0.5", [3, 2, 1, 1, 1]),
        ("exponential:1:0.0001", [1, 0.1, 0.01, 0.001, 0.0001]),
        ("steps:3:2:0.25", [3, 2, 2, 2, 2]),
        ("steps:1:5:0.3:1:0.75", [1, 1, 5, 1, 1]),
    ],
)
def test_each_shape_of_schedule_gives_its_rates_and_is_stored_as_written(text, rates):
    rate = Schedule.parse(text)
    assert [rate(quarter / 4) for quarter in range(5)] == pytest.approx(rates)
    assert rate.plain() == text


@pytest.mark.parametrize(
    "text",
    ["exponential:1:0", "steps:1:0.1", "steps:1:2:0.5:3:0.4", "steps:1:2:0.5:3", "cosine:1", "cosine:1:0:0.2:1:0.5"],
)
def test_a_schedule_that_does_not_fit_its_shape_is_refused_with_an_example_of_that_shape(text):
    with pytest.raises(ValueError, match=f"such as {text.partition(':')[0]}:"):
        Schedule.parse(text)
