"""Unity's .demo files, as the tests write them."""

from pathlib import Path

import numpy as np
import pytest
from demo_writer import row, write_demo
from unity_player import png

import runner
from runner import InputError
from runner_plugins.teaching.demos import Demos
from runner_plugins.teaching.games import joined

CHOICE = {"vector_action_size_deprecated": [3]}
MIXED = {"action_spec": {"num_continuous_actions": 1, "num_discrete_actions": 2, "discrete_branch_sizes": [2, 3]}}


def old(action, *seen, **more):
    return row(*seen, action={"vector_actions_deprecated": [] if action is None else [action]}, **more)


def rows_of(path):
    demos = Demos(path)
    return joined(demos.rows(demos.best(None), runner.Spaces(*demos.spaces()), masked=True))


def told(path):
    """Each step as (observation, action, reward, next observation, terminated)."""
    rows = rows_of(path)
    columns = (
        rows[it].reshape(-1).tolist() for it in ("observation", "action", "reward", "next_observation", "terminated")
    )
    return list(zip(*columns, strict=True))


def test_a_steps_reward_and_end_are_in_the_next_row_and_no_step_spans_two_episodes():
    first = [old(1, 10), old(2, 11, reward=0.5), old(0, 12, reward=1, done=True)]
    write_demo("a.demo", CHOICE, [*first, old(2, 20), old(0, 21, reward=2, done=True, max_step_reached=True)], b"junk")
    assert told("a.demo") == [(10, 1, 0.5, 11, False), (11, 2, 1, 12, True), (20, 2, 2, 21, False)]
    assert [(it.length, it.total_reward) for it in Demos("a.demo").games()] == [(2, 1.5), (1, 2)]


def test_in_an_early_file_the_row_that_ends_an_episode_begins_the_next():
    write_demo("a.demo", CHOICE, [old(1, 10), old(2, 20, reward=1, done=True), old(None, 21, reward=0.5)])
    assert told("a.demo") == [(10, 1, 1, 20, True), (20, 2, 0.5, 21, False)]


@pytest.mark.parametrize("episodes", [1, 20])
def test_only_the_recorders_rows_hold_the_action_that_led_to_them_and_the_user_is_told(episodes, capsys):
    rows = [old(0, 10), old(1, 11), old(2, 12, reward=1, done=True)] * episodes
    write_demo("script.demo", CHOICE, rows)
    assert told("script.demo") == [(10, 0, 0, 11, False), (11, 1, 1, 12, True)] * episodes
    assert not capsys.readouterr().err
    write_demo("engine.demo", CHOICE, rows, as_recorder=True)
    assert told("engine.demo") == [(10, 1, 0, 11, False), (11, 2, 1, 12, True)] * episodes
    assert capsys.readouterr().err.count("engine.demo is from Unity's recorder") == 1


def test_mixed_actions_masks_and_compressed_pictures_are_read():
    picture = {"shape": [3, 4, 5], "compression_type": 1, "compressed_data": png([bytes([255, 0, 51] * 5)] * 4)}
    action = {"continuous_actions": [1.5], "discrete_actions": [1, 2]}
    write_demo("a.demo", MIXED, [row(7, picture=picture, action=action, action_mask=bytes([1, 0, 1, 0, 1]))] * 2)
    rows = rows_of("a.demo")
    assert rows["action"].tolist() == [[1, 2, 1]]
    # The last option was forbidden, and was taken all the same.
    assert rows["mask"].tolist() == [[False, True, False, True, True]]
    assert rows["observation"]["image0"][0, :, 0, 0].tolist() == [255, 0, 51]


def test_a_folder_holds_the_games_of_its_files_and_they_can_be_ranked():
    Path("Demos").mkdir()
    for name, reward in (("b.demo", 2), ("a.DEMO", 1)):
        write_demo(f"Demos/{name}", CHOICE, [old(1, 0), old(1, 1, reward=reward, done=True)])
        Path(f"Demos/{name}.meta").write_text("guid: 0")
    Demos("Demos").rank([[1], [0]])
    assert [it.total_reward for it in Demos("Demos").games()] == [1, 2] and Demos("Demos").best(1) == [1]
    with pytest.raises(InputError, match="not recorded by Runner"):
        Demos("Demos").delete(0)
    write_demo("Demos/c.demo", CHOICE, [old(1, 0, 0)] * 2)
    with pytest.raises(InputError, match=r"c\.demo differ"):
        Demos("Demos").games()


def test_a_file_that_is_cut_anywhere_or_missing_is_refused_by_name():
    whole = write_demo("whole.demo", CHOICE, [old(1, 0), old(2, 1), old(1, 2)]).read_bytes()
    for size in range(len(whole)):
        Path(f"cut{size}.demo").write_bytes(whole[:size])
        with pytest.raises(InputError, match=rf"cut{size}\.demo is damaged"):
            Demos(f"cut{size}.demo").games()
    with pytest.raises(InputError, match=r"none\.demo cannot be read"):
        Demos("none.demo").games()


def test_cloning_needs_no_game_and_predicts_rows_that_it_has_not_seen():
    seen = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    write_demo("a.demo", CHOICE, [old(it.argmax(), *it) for it in seen[:300]])
    run = runner.train("agent=bc", "trainer.demos=a.demo", "steps=200", "updater.lr=0.01", "callbacks=[]")
    assert (runner.load_policy(run.policy_file).act_batch(seen[300:]) == seen[300:].argmax(1)).mean() > 0.9


@pytest.mark.slow
def test_cloning_a_short_noisy_recording_comes_as_near_to_the_expert_as_a_linear_fit():
    rng = np.random.default_rng(0)
    seen = rng.normal(0, 0.4, (1400, 8)).astype(np.float32)
    meant = seen @ rng.normal(0, 0.15, (8, 2))
    taken = (meant + rng.normal(0, 0.3, meant.shape)).clip(-1, 1)
    rows = [row(*it, action={"continuous_actions": action}) for it, action in zip(seen[:401], taken, strict=False)]
    write_demo("a.demo", {"action_spec": {"num_continuous_actions": 2}}, rows)
    clones = (
        runner.train("agent=bc", "trainer.demos=a.demo", "callbacks=[]", *it) for it in ([], ["updater.weight_decay=0"])
    )
    guesses = [runner.load_policy(it.policy_file).act_batch(seen[400:]) for it in clones]
    guesses.append(seen[400:] @ np.linalg.lstsq(seen[:400], taken[:400])[0])
    default, undecayed, linear = (np.square(it - taken[400:]).mean() for it in guesses)
    assert default < 1.05 * linear < undecayed / 1.1
