import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runner import Steps
from runner.toolkit import Moments, Rollout, best_value, squashed_gaussian, standardise, td_target


def rollout(slots):
    """Each row is (reward, value, next value, end), and end is "terminated", "truncated" or None."""
    reward, value, next_value, end = zip(*(row for slot in slots for row in slot), strict=True)
    columns = {"reward": reward, "observation": value, "next_observation": next_value, "action": reward}
    flags = {name: [it == name for it in end] for name in ("terminated", "truncated", "first")}
    arrays = {name: np.array(it, np.float32) for name, it in columns.items()} | {
        k: np.array(v) for k, v in flags.items()
    }
    return Rollout(Steps.from_rows(arrays, [len(slot) for slot in slots]))


def advantages(slots, gamma, lam):
    rows = rollout(slots)
    rows.add_advantages(
        rows.reward, lambda it, after: torch.tensor(it.next_observation if after else it.observation), gamma, lam
    )
    return rows.advantage


@pytest.mark.parametrize(("end", "right"), [("terminated", [1.8932, 1.31, 0.5]), ("truncated", [2.12648, 1.634, 0.95])])
def test_gae_has_its_known_values(end, right):
    episode = [(1, 0.5, 0.5, None), (1, 0.5, 0.5, None), (1, 0.5, 0.5, end)]
    assert advantages([[*episode, (100, 7, 7, None)]], 0.9, 0.8)[:3] == pytest.approx(right)


NUMBER = st.integers(-9, 9)
ROW = st.tuples(NUMBER, NUMBER, NUMBER, st.sampled_from([None, None, "terminated", "truncated"]))


@given(st.lists(st.lists(ROW, max_size=6), min_size=1, max_size=4).filter(any))
def test_gae_agrees_with_its_definition_in_slots_of_any_length(drawn):
    slots = [
        [
            (r, v, slot[t + 1][1] if end is None and t + 1 < len(slot) else nv, end)
            for t, (r, v, nv, end) in enumerate(slot)
        ]
        for slot in drawn
    ]

    def defined(rows):
        total = 0
        for k, (reward, value, next_value, end) in enumerate(rows):
            total += (0.9 * 0.8) ** k * (reward + 0.9 * next_value * (end != "terminated") - value)
            if end:
                break
        return total

    right = [defined(slot[t:]) for slot in slots for t in range(len(slot))]
    assert advantages(slots, 0.9, 0.8) == pytest.approx(right, abs=1e-4)


def test_a_time_limit_keeps_the_bootstrap_and_termination_does_not():
    rows = rollout([[(1, 0, 5, None), (1, 5, 5, "terminated"), (1, 0, 5, "truncated")]])
    assert td_target(rows.reward, rows.discount(0.9), rows.next_observation) == pytest.approx([5.5, 1, 5.5])


def test_double_q_learning_picks_with_one_network_and_values_with_the_other():
    online, lagging = np.array([[1.0, 2.0]]), np.array([[5.0, 3.0]])
    assert td_target(1, 0.9, best_value(lagging, online)) == pytest.approx([3.7])
    assert td_target(1, 0.9, best_value(lagging, lagging)) == pytest.approx([5.5])
    assert best_value(lagging, lagging, np.array([[False, True]])) == [3]


def test_the_squashed_gaussian_has_its_known_log_probability_and_stays_finite():
    action, log_prob = squashed_gaussian(torch.tensor([[0.0, 0.0], [80.0, 0.0]]), torch.tensor([[0.5], [0.5]]))
    assert (action[0].item(), log_prob[0].item()) == pytest.approx((0.46212, -0.80371), abs=1e-5)
    assert log_prob.isfinite().all()


def test_one_sample_is_standardised_without_nan():
    assert standardise(np.array([3.0], np.float32)) == [3]
    assert standardise(np.array([1, 2, 3], np.float32)) == pytest.approx([-1, 0, 1])


@given(st.lists(st.lists(NUMBER, max_size=5), max_size=5).filter(any))
def test_moments_do_not_depend_on_how_the_values_arrive(pieces):
    moments, everything = Moments(), np.concatenate(pieces)
    for piece in pieces:
        moments.add(np.array(piece, np.float32))
    assert (moments.mean, moments.variance) == pytest.approx((everything.mean(), everything.var()), abs=1e-9)


@pytest.mark.parametrize("sequence", [1, 4])
def test_a_pass_of_minibatches_holds_every_row(sequence):
    rows = rollout([[(10 * slot + time, 0, 0, None) for time in range(7)] for slot in range(3)])
    batches = list(rows.minibatches(8, np.random.default_rng(0), sequence))
    assert set(np.concatenate([batch.reward for batch in batches])) == set(rows.reward)
    for batch in batches if sequence > 1 else ():
        continues = np.diff(batch.reward.reshape(batch.restart.shape), axis=0) == 1
        assert (continues == ~batch.restart[1:]).all()
