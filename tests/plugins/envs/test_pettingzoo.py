import pytest
from support import refusal, train
from toy_games import game

import runner
from runner import provisional
from runner.core.streams import Streams
from runner_plugins.algorithms.agents.random import Random

SMALL = ("updater.horizon=8", "updater.epochs=1", "env.copies=2", "steps=32", "evaluator.episodes=1")


@pytest.fixture(autouse=True)
def own_generators():
    """Building a part outside a run seeds the global ones."""
    with provisional.OwnGlobals(0, with_torch=True):
        yield


def played(*arguments, ticks):
    """A collector that has played one copy at random."""
    context = runner.Context(runner.compose(["env.copies=1", *arguments]), Streams(0))
    env = context.build(context.config.part("env"))

    def agent_for(name):
        return Random(Random.Settings(), context.child(name, spaces=env.spaces(name)))

    collector = runner.Collector(env, agent_for, context.streams.generator("explore"))
    for _ in range(ticks):
        collector.tick()
    return collector


def rows(collector, behaviour):
    """(time, reward, next time, how it ended) for each row."""
    it = collector.take(behaviour).rows()
    ends = [
        "terminated" if a else "truncated" if b else "" for a, b in zip(it["terminated"], it["truncated"], strict=True)
    ]
    return list(zip(it["observation"][:, 0], it["reward"], it["next_observation"][:, 0], ends, strict=True))


def test_players_join_leave_and_skip_steps_with_their_own_flags_and_rewards():
    collector = played(*game("Comings"), ticks=6)
    assert rows(collector, "early") == [(0, 1, 1, ""), (1, 2, 2, "terminated")]
    assert rows(collector, "late") == [(3, 4, 4, ""), (4, 5, 5, ""), (5, 6, 6, "truncated")]
    assert rows(collector, "slow") == [(0, 1 + 2, 2, ""), (2, 3 + 4, 4, ""), (4, 5 + 6, 6, "truncated")]
    assert rows(collector, "quiet")[-1] == (3, 4, 3, "terminated")
    assert [row[3] for row in rows(collector, "steady")] == [""] * 5 + ["truncated"]
    returns = {episode.behaviour: episode.total_reward for episode in collector.drain().episodes}
    assert returns == {"early": 3, "late": 15, "slow": 21, "quiet": 10, "steady": 21}


def test_a_move_is_credited_with_what_its_player_got_up_to_its_next_turn():
    collector = played(*game("Alternate"), ticks=4)
    assert rows(collector, "first") == [(0, 1 + 20, 2, ""), (2, 3 + 40, 4, "terminated")]
    assert rows(collector, "second") == [(1, 2 + 30, 3, ""), (3, 4, 4, "terminated")]
    returns = {episode.player: episode.total_reward for episode in collector.drain().episodes}
    assert returns == {"first": 1 + 20 + 3 + 40, "second": 10 + 2 + 30 + 4}


def test_a_time_limit_truncates_every_player_of_a_turn_based_game():
    collector = played(*game("Alternate"), "env.max_episode_steps=3", ticks=3)
    assert rows(collector, "first")[-1] == (2, 3, 3, "truncated")
    assert rows(collector, "second") == [(1, 2 + 30, 3, "truncated")]
    assert collector.episodes == [1]


def test_a_player_cut_off_out_of_turn_is_left_an_action_to_bootstrap_from():
    steps = played("env=tictactoe", "env.max_episode_steps=3", ticks=3).take("player").rows()
    assert steps["truncated"].sum() == 2
    assert steps["next_mask"].any(1).all()


def test_connect_four_is_built_in_with_its_mask():
    assert played("env=connect_four", ticks=4).take("player").rows()["mask"].shape[1] == 7


def test_behaviours_and_teams_follow_from_names_unless_the_config_says_otherwise():
    names = "['striker_0?team=1','striker_12?team=2',goalie_a_3,7]"

    def seen(*more):
        players = played(*game("Crowd", names=names), *more, ticks=0).simulator.players[0].values()
        return [(player.turn.behaviour, player.turn.team) for player in players]

    assert seen() == [("striker", "1"), ("striker", "2"), ("goalie_a", "goalie_a"), ("agent", "agent")]
    assert seen("env.behaviours={goalie_*:keeper}", "env.teams.agent_7=2")[2:] == [("keeper", "keeper"), ("agent", "2")]


def test_players_of_one_behaviour_with_different_spaces_are_refused_by_name(capsys):
    crowd = game("Crowd", names="[red_0,red_1]", odd="red_1")
    message = refusal(capsys, *crowd)
    assert all(word in message for word in ("red_0", "red_1", "Discrete(3)", "env.behaviours.red_1=NAME"))
    assert set(train(*crowd, *SMALL, "env.behaviours.red_1=odd").record["behaviours"]) == {"red", "odd"}


@pytest.mark.matrix(2)
@pytest.mark.parametrize(
    ("spelling", "players"),
    [
        ("env.id=tictactoe_v3", 1),
        ("env.id=classic/tictactoe-v3", 1),
        ("env.id=pettingzoo.classic.tictactoe_v3", 1),
        ("env.id=pettingzoo.classic.tictactoe_v3:raw_env", 1),
        ("env.id=simple_spread", 3),
        ("env.id=mpe2:simple_spread_v4", 3),
        ("env.id=mpe/simple_spread_v4 env.api=turns", 1),
    ],
)
def test_an_env_is_found_however_it_is_named(spelling, players):
    assert len(played("env=pettingzoo", *spelling.split(), ticks=0).simulator.players[0]) == players


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("env=pettingzoo env.id=tictacto_v3", "Did you mean tictactoe_v3?"),
        ("env=pettingzoo env.id=gymnasium.envs.classic_control:CartPoleEnv", "It must give a pettingzoo.ParallelEnv"),
        ("env=tictactoe env.kwargs.size=4", "env.kwargs does not fit"),
        ("env=cartpole agent=mappo", "needs a game of many players"),
    ],
)
def test_bad_input_is_refused_with_its_cause(capsys, words, cause):
    assert cause in refusal(capsys, *words.split())


def last_metrics(*arguments):
    class Last:
        @runner.hookimpl
        def after_update(self, update):
            self.metrics = update.metrics

    quick = ("env.copies=4", "env.max_episode_steps=8", "updater.horizon=16", "updater.lr=0.01", "evaluator.episodes=1")
    train(*quick, *arguments, callbacks=[last := Last()])
    return last.metrics


def test_only_the_central_critic_explains_a_reward_that_the_global_state_decides():
    settings = (*game("Secret"), "updater.gamma=0", "steps=512")
    assert last_metrics(*settings, "agent=mappo", "agent.normalise=true")["train/explained_variance"] > 0.95
    assert last_metrics(*settings, "agent=ppo")["train/explained_variance"] < 0.05


def test_the_central_critic_bootstraps_through_a_time_limit():
    settings = ("agent=mappo", "reward.env.scale=false", "updater.gamma=0.9", "steps=2560")
    metrics = last_metrics(*game("Secret", base=1, stake=0), *settings)
    assert metrics["train/value"] == pytest.approx(1 / (1 - 0.9), abs=0.3)


def test_without_a_state_of_its_own_the_state_is_every_observation():
    steps = played(*game("Alternate"), "agent=mappo", ticks=4).take("second").rows()
    assert steps["info/state"].tolist() == [[0, 1], [2, 3]]


def test_without_possible_agents_a_team_is_a_behaviour():
    players = played(*game("Comings"), ticks=0).simulator.players[0].values()
    assert [player.turn.team for player in players] == ["early", "slow", "quiet", "steady"]
