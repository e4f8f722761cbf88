"""Memory for the off-policy agents: sequences from replay, with stored state and burn-in."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from probing import CONTINUOUS, probe, small
from support import fingerprint, in_pieces, refusal, train, write
from teaching import ranked_games

import runner
from runner.toolkit import Batch, array
from runner_plugins.algorithms.dqn import DQN

NUMBERS, CHOICES = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)
MEMORY = ("encoder=lstm", "encoder.size=8", "updater.sequence=4", "updater.burn_in=2")


class Total(runner.Encoder):
    """Its memory and its one feature are the episode's observations so far, summed and multiplied by a weight."""

    size = memory_size = 1

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.weight = torch.nn.Parameter(torch.tensor(10.0))

    def unroll(self, inputs, memory, restart):
        totals = [memory[0]]
        for time, seen in enumerate(inputs.unflatten(0, restart.shape)):
            totals.append(torch.where(restart[time, :, None], memory[time], totals[-1]) + self.weight * seen)
        return torch.cat(totals[1:]), totals[-1]


class Played:
    """A DQN with that encoder. Observations count up from 1, each is its row's reward, and the weight was 1 in play."""

    def __init__(self, replay="uniform", **settings):
        parts = {"encoder": f"{__file__}:Total", "exploration": "epsilon_greedy", "replay": replay}
        context = runner.make_context(NUMBERS, CHOICES, **parts)
        self.agent = context.make("agent", "action_values", hidden=[])
        self.updater = context.make("updater", "dqn", self.agent, **{"buffer_size": 100, "gamma": 0.9} | settings)
        #: By a row's observation: those of its episode up to it, and the next.
        self.history, self.next = {}, {}
        self.open, self.count = {}, 0

    def add(self, *slots):
        """Each slot is text, a letter a row: . goes on, T terminates, L meets a time limit."""
        rows = []
        for slot, end in [(slot, end) for slot, ends in enumerate(slots) for end in ends]:
            self.count += 1 if slot in self.open else 2
            *earlier, seen = history = self.open.pop(slot, [self.count - 1])
            self.history[seen], self.next[seen] = history, self.count
            self.open |= {slot: [*history, self.count]} if end == "." else {}
            numbers = map(np.float32, ([seen], [self.count], seen, [sum(earlier)]))
            rows.append((*numbers, 0, end == "T", end == "L", not earlier))
        names = ("observation", "next_observation", "reward", "memory", "action", "terminated", "truncated", "first")
        columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        self.updater.replay.add(runner.Steps.from_rows(columns, list(map(len, slots))))
        return self

    def sample_from(self, row):
        replay = self.updater.replay
        replay.draw = lambda size, rng: replay.batch(np.array([row]))
        return self.updater.sample(self.updater.settings.sequence)

    def features(self, batch, following=False, agent=None):
        return array((agent or self.agent).features(batch, following))[:, 0].tolist()


@pytest.mark.parametrize(("burn_in", "start"), [(0, 6), (2, 1 + 10 * (2 + 3)), (9, 10 * (1 + 2 + 3))])
def test_burn_in_refreshes_the_stored_memory_and_gets_no_gradient(burn_in, start):
    played = Played(sequence=2, burn_in=burn_in).add("....L")
    batch = played.sample_from(3).batch
    assert played.features(batch) == [start + 40, start + 90]
    # The time limit's last observation, 6, is in no row but as a next one.
    assert played.features(batch, True) == [start + 90, start + 150]
    played.agent.features(batch).sum().backward()
    assert played.agent.encoder.weight.grad == 4 + (4 + 5)


def test_the_target_network_burns_in_by_its_own_weights_up_to_the_end_of_each_return():
    played = Played(sequence=3, burn_in=9, n_step=3).add("....T")
    lagging = played.updater.lagging.net
    lagging.encoder.weight.data.fill_(100)
    sample = played.sample_from(1)
    assert sample.reward == pytest.approx([2 + 2.7 + 3.24, 3 + 3.6 + 4.05, 4 + 4.5])
    assert sample.discount == pytest.approx([0.729, 0, 0])
    assert played.features(sample.end, True, lagging) == [1500, 2100, 2100]
    assert played.features(sample.end, True) == [150, 210, 210]


@given(
    st.lists(st.lists(st.text("....TL", max_size=4), min_size=1, max_size=3).filter(any), min_size=1, max_size=5),
    st.integers(12, 30),
    st.integers(1, 5),
    st.integers(1, 3),
)
def test_a_rows_features_come_from_its_own_episode_as_far_as_that_is_kept(chunks, capacity, sequence, n_step):
    played = Played(buffer_size=capacity, sequence=sequence, burn_in=20, n_step=n_step)
    for slots in chunks:
        sample = played.add(*slots).updater.sample(4 * sequence)
        kept = list(played.history)[-capacity:]
        total = {seen: sum(it * (10 if it in kept else 1) for it in played.history[seen]) for seen in kept}
        assert played.features(sample.batch) == [total[it] for it in sample.batch.reward]
        assert played.features(sample.end, True) == [total[it] + 10 * played.next[it] for it in sample.end.reward]
        assert all(it in played.history[end] for it, end in zip(sample.batch.reward, sample.end.reward, strict=True))


def test_a_row_alone_has_the_features_that_its_stored_memory_gives():
    played = Played().add("....L")
    row = played.updater.replay.batch(np.array([3]))
    assert (played.features(row), played.features(row, True)) == ([6 + 40], [6 + 40 + 50])


@pytest.mark.parametrize("replay", ["uniform", {"name": "prioritised", "alpha": 1, "beta": 1}])
def test_every_row_has_the_same_weight_in_the_loss_wherever_it_is_in_an_episode_of_any_length(replay):
    updater = Played(replay, sequence=4).add("T.........L", "..T").updater
    updater.replay.reprioritise(np.arange(14), np.linspace(1, 3, 14))
    sample = updater.sample(80_000)
    weights = np.bincount(sample.batch.rows, sample.weight)
    assert weights / weights.mean() == pytest.approx(np.ones(14), abs=0.06)


def test_a_priority_mixes_the_largest_and_the_mean_error_of_the_rest_of_the_sequence_within_its_episode():
    played = Played({"name": "prioritised", "alpha": 1}, sequence=4).add("....T")
    sample = played.sample_from(2)
    assert sample.batch.rows.tolist() == [2, 3, 4, 0]
    played.updater.reprioritise(sample, np.float32([[1], [-4], [1], [50]]), np.zeros(4, np.float32))
    found = played.updater.replay.priorities.blocks.ravel()[:5]
    assert found == pytest.approx([50, 1, 0.9 * 4 + 0.1 * 2, 0.9 * 4 + 0.1 * 2.5, 1])


@pytest.mark.matrix
@pytest.mark.parametrize(
    "words", ["encoder=lstm env.frame_stack=2", "encoder=conv_lstm trainer=episodes", "encoder=lstm trainer=threaded"]
)
def test_an_update_recalls_what_the_agent_recalled_while_it_acted(words, monkeypatch):
    checked = []

    def learn(self, sample, lr):
        # The weights never change, so the stored memory is the true one.
        for batch, following in ((sample.batch, False), (sample.end, True)):
            alone = Batch(batch.columns, batch.rows)
            torch.testing.assert_close(self.agent.features(batch, following), self.agent.features(alone, following))
        checked.append(len(sample.batch))
        return {}

    monkeypatch.setattr(DQN, "learn", learn)
    task = probe("Recall", layout="last", masked=True, steps=7)
    train(*small("dqn"), *task, *MEMORY[1:], *words.split(), "updater.buffer_size=40", "steps=100")
    assert set(checked) == {16}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "more"),
    [("dqn", ()), ("sac", ("updater.temperature=0.05",)), ("qrdqn", ("agent.quantiles=4", "replay=prioritised"))],
)
def test_memory_solves_with_masks_what_cannot_be_solved_without_it(agent, more):
    rates = ("updater.lr=0.01", "updater.target_every=40", "updater.tau=1", "updater.batch_size=64", "env.copies=8")
    words = (*small(agent), *probe("Recall", masked=True), *rates, *more, "updater.update_every=8", "steps=1500")
    assert train(*words, *MEMORY, "evaluator.episodes=40").record["eval"]["mean"] == 1
    assert train(*words, "evaluator.episodes=100").record["eval"]["mean"] < 0.7


@pytest.mark.matrix
@pytest.mark.parametrize("agent", ["sac", "dqn", "qrdqn", "tqc", "td3", "ddpg"])
def test_sequences_and_their_priorities_resume_exactly_in_a_full_replay(agent):
    task = ("env=pendulum" if agent in CONTINUOUS else "env=cartpole", "env.max_episode_steps=13")
    words = (*small(agent), *task, *MEMORY, "replay=prioritised", "updater.buffer_size=50", "steps=110")
    assert fingerprint(in_pieces(*words, "run_dir=a", stop_after=70)) == fingerprint(train(*words, "run_dir=b"))


def test_batches_that_are_drawn_as_one_keep_each_rows_own_bootstrap(monkeypatch):
    sizes, bootstrap = [], DQN.bootstrap

    def learn(self, sample, lr):
        torch.testing.assert_close(sample.bootstrap, bootstrap(self, sample))
        sizes.append(len(sample.batch))
        return {}

    monkeypatch.setattr(DQN, "learn", learn)
    monkeypatch.setattr(DQN, "bootstrap", lambda self, it: sizes.append(len(it.end)) or bootstrap(self, it))
    train(*small("dqn"), *MEMORY, "updater.batch_size=14", "updater.gradient_steps=3", "steps=24")
    assert sizes == [36, 12, 12, 12]


def test_recorded_games_begin_with_an_empty_memory():
    # Enough of them that their rows are drawn.
    ranked_games("games", ["env=cartpole"], 6)
    run = train(*small("dqn"), *MEMORY, "updater.batch_size=64", "replay.demos=games", "steps=28")
    assert run.record["updates"] == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("agent=dqn env=bit_flip replay=her encoder=lstm", "replay=her changes the rows"),
        ("agent=dqn updater.burn_in=3", "the encoder has no memory"),
        ("agent=sac updater.sequence=3", "the encoder has no memory"),
    ],
)
def test_what_memory_cannot_do_is_refused_before_training(words, cause, capsys):
    assert cause in refusal(capsys, *words.split())


def test_a_users_replay_that_draws_changed_rows_is_told_why_it_cannot_serve_memory():
    source = """
        import runner

        class Doubled(runner.ReplayBuffer):
            def draw(self, size, rng):
                rows = super().draw(size, rng).rows
                return runner.toolkit.Batch(self.columns | {"reward": 2 * self.columns["reward"]}, rows)
    """
    with pytest.raises(runner.RunError, match=r"Doubled\.draw must give stored rows"):
        train(*small("dqn"), *MEMORY, f"replay._target_={write('doubled.py', source)}:Doubled", "steps=28")


def test_an_updater_of_a_users_keeps_a_setting_that_has_the_same_name():
    source = """
        import dataclasses
        from runner_plugins.algorithms.dqn import DQN

        class Retrace(DQN):
            @dataclasses.dataclass
            class Settings(DQN.Settings):
                sequence: int = 1
    """
    words = (f"updater._target_={write('retrace.py', source)}:Retrace", "updater.sequence=3", "steps=24")
    assert train(*small("dqn"), *words).record["updates"] == 1
