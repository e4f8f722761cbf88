"""Turns are marked with their group's episode and step, and the group's reward is counted once."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from runner import Turn
from runner.envs.groups import Groups
from runner.provisional import GROUP, GROUP_MOMENT, GROUP_REWARD, GROUP_SHARE


def turn(player, own=0.0, shared=0.0, first=False, ends=False, team="", episode=0, **named):
    info = {GROUP_REWARD: shared} | ({GROUP: named["group"]} if named else {})
    extras = {key: np.array(it, np.float32) for key, it in info.items()}
    return Turn(0, episode, player, "all", np.zeros(1), None, own + shared, ends, False, first, extras, team)


def moments(groups, *turns):
    groups.mark(turns)
    return [tuple(it.extras[GROUP_MOMENT]) for it in turns]


def test_a_player_is_in_the_group_that_it_names_or_else_in_its_team():
    named = [
        {"group": 0},
        {"group": 0, "team": "x"},
        {"group": None},
        {"group": None},
        {"team": "x"},
        {"team": "x"},
        {},
    ]
    marks = moments(Groups(1), *(turn(str(index), first=True, **it) for index, it in enumerate(named)))
    assert [number for number, _ in marks] == [0, 0, 1, 2, 3, 3, 4]


def test_a_group_outlives_a_member_and_its_id_begins_another_once_all_have_left():
    groups = Groups(1)
    moments(groups, turn("a", first=True), turn("b", first=True))
    assert moments(groups, turn("a", ends=True), turn("c", first=True), turn("b")) == [(0, 1)] * 3
    ends_and_starts = turn("b", ends=True), turn("b", first=True), turn("c", ends=True), turn("d", first=True)
    assert moments(groups, *ends_and_starts) == [(0, 2), (1, 0), (0, 2), (1, 0)]
    assert moments(groups, turn("b", first=True, episode=1)) == [(2, 0)]


def test_a_member_that_leaves_without_the_last_reward_does_not_hide_it():
    groups = Groups(1)
    moments(groups, turn("a", first=True), turn("b", first=True))
    groups.mark(last := [turn("b", shared=1, ends=True), turn("a", own=-0.25, ends=True)])
    assert sum(it.extras[GROUP_SHARE] for it in last) == 0.75


@given(st.lists(st.tuples(st.integers(-5, 5), st.sets(st.sampled_from("abc"), min_size=1)), max_size=12))
def test_the_shares_of_a_step_sum_to_its_rewards_whoever_decides_in_it(steps):
    groups, owed = Groups(1), dict.fromkeys("abc", 0)
    moments(groups, *(turn(it, first=True) for it in owed))
    for shared, deciding in steps:
        owed = {player: it + shared for player, it in owed.items()}
        groups.mark(turns := [turn(it, own=1, shared=owed[it]) for it in sorted(deciding)])
        owed |= dict.fromkeys(deciding, 0)
        assert np.isclose(sum(it.extras[GROUP_SHARE] for it in turns), shared + len(deciding), atol=1e-4)
