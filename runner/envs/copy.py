"""One copy of a game: its episode seeds, its own global generators, and the actions that a resume replays."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runner.core.errors import InputError, RunError
from runner.core.game import DEFAULT, TASK_REWARD, Game, Lesson, Sighting, Turn
from runner.core.spaces import Spaces
from runner.core.streams import Streams
from runner.envs.episode_metrics import SUCCESS_KEYS, Log, NoNumberError, read_info
from runner.envs.randomness import LARGEST_SEED, EnvGlobals
from runner.envs.state.saver import StateSaver
from runner.storage.state import capture, restore

#: An episode longer than this is not replayed on resume.
MOST_REPLAYED = 100_000

_NUMBERS = (float, int, np.floating)

_MISFITS = (ValueError, TypeError, KeyError, IndexError)

#: Encoded actions as plain numbers and lists, by player.
Move = dict[str, Any]


@dataclass(frozen=True)
class CopyPlan:
    """What every copy is made from. It is sent to workers."""

    streams: Streams
    frames: int = 1
    masks: bool = True
    extras: tuple[str, ...] = ()
    lessons: tuple[Lesson, ...] = ()
    agent_normalises: bool = True
    resumable: bool = True
    early_seeds: bool = False
    log: Log = field(default_factory=dict)


class Copy:
    """One game, and its running episode."""

    def __init__(
        self, make_game: Callable[[], Game], index: int, plan: CopyPlan, spaces: dict[str, Spaces] | None = None
    ) -> None:
        """`spaces` are those of the behaviours met so far, by any copy."""
        self.index = index
        generators = EnvGlobals(0, with_torch=True)
        with generators.making(plan.streams.seed(index, "make"), plan.early_seeds):
            self.game = make_game()
        generators.with_torch = self.game.uses_torch
        self._globals = generators if self.game.uses_globals else None
        # A lesson's parameters stay set after it.
        self.remembers = self.game.remembers or bool(plan.lessons)
        self.saver: StateSaver | None = None
        #: The name of the holder whose opaque objects need no check.
        self.trusted = "env" if self.game.resets_simulator or self.game.holds_own_state() else None
        self.game.extras, self.game.logged = plan.extras, (*SUCCESS_KEYS, *plan.log)
        self.plan = replace(plan, extras=(*plan.extras, *self.game.own_extras))
        self.episode = -1
        #: The lesson of the running episode, and of those to come.
        self.lesson = self.next_lesson = max(0, len(plan.lessons) - 1)
        self.spaces = {} if spaces is None else spaces
        self._players: dict[str, tuple[str, Spaces, str]] = {}
        self.latest: dict[str, np.ndarray] = {}
        #: The episode's rewards so far. With the latest observations, it shows whether a replay has arrived.
        self.earned = 0.0
        self._moves: list[Move] | None = []

    def start(self, episode: int) -> list[Turn]:
        """Begin the episode with this number. Its seed depends on nothing else."""
        if self.saver:
            kept = self.episode >= 0 and self._moves is not None
            self.saver.between_episodes([self.episode, self.lesson, self._moves, self.earned] if kept else None)
        return self._begin(episode, self.next_lesson)

    def save(self) -> dict[str, Any]:
        own = {"game": self.game_snapshot(), "globals": self._globals, "latest": self.latest, "earned": self.earned}
        return {
            "episode": self.episode,
            "lessons": [self.lesson, self.next_lesson],
            "moves": self._moves if self.game.needs_replay() else [],
            "own": capture(own, "env"),
            "carried": self.saver and self.saver.save(),
            "shared": None,
        }

    def replay(
        self, saved: Mapping[str, Any], earlier: Sequence[Any], before_last: Callable[[], None] = lambda: None
    ) -> tuple[bool, Any]:
        """Play these episodes and then the saved one. Returns whether all was as before, and what came of them."""
        # The game may remember what it was asked when its players were met.
        self._players.clear()
        rewards = [self._play_again(*episode[:3]) for episode in earlier]
        before_last()
        rewards.append(self._play_again(saved["episode"], saved["lessons"][0], saved["moves"] or []))
        own = restore({}, {name: saved["own"][name] for name in ("latest", "earned")}, "env")
        outcome = (rewards, _contents(self.latest), bool(self.game.over))
        return outcome == ([*(it[3] for it in earlier), own["earned"]], _contents(own["latest"]), False), outcome

    def settle(self, saved: Mapping[str, Any], arrived: bool) -> list[Turn]:
        """After a replay, take up the saved episode. If it has not `arrived`, begin a new one and return its turns."""
        self.next_lesson = saved["lessons"][1]
        own = restore({"game": self.game_snapshot(), "globals": None}, saved["own"] | {"globals": None}, "env")
        with self._globals or contextlib.nullcontext():
            self.game.restore(own["game"])
        restore(self._globals, saved["own"]["globals"], "env.globals")
        if not arrived:
            self._moves = None
            return self.start(saved["episode"] + 1)
        self.episode, self.lesson, self.game.over = saved["episode"], saved["lessons"][0], False
        self.latest, self.earned, self._moves = own["latest"], own["earned"], list(saved["moves"])
        for player in self.latest:
            self._meet(player)
        return []

    @property
    def unseeded(self) -> bool:
        return self._globals is not None and self._globals.unseeded

    def game_snapshot(self) -> Any:
        with self._globals or contextlib.nullcontext():
            return self.game.snapshot()

    def _begin(self, episode: int, lesson: int) -> list[Turn]:
        self.episode, self.lesson, self.latest, self.earned, self._moves = episode, lesson, {}, 0.0, []
        seed, early = self.plan.streams.seed(self.index, episode), self.plan.early_seeds
        with self._globals.resetting(seed + 1, early) if self._globals else contextlib.nullcontext():
            if self.plan.lessons:
                rng = self.plan.streams.generator(self.index, episode, "lesson")
                self.game.configure(self.plan.lessons[lesson].draw(rng))
            timesteps = self.game.reset(seed >> 31 if early else seed >> 31 & LARGEST_SEED)
            for player in () if self._players else self.game.players():
                self._meet(player)
            return [self._turn(timestep) for timestep in timesteps]

    def _play_again(self, episode: int, lesson: int, moves: Sequence[Move]) -> float:
        self._begin(episode, lesson)
        for move in moves:
            if not self.game.over and move.keys() <= self.latest.keys():
                self.play(move)
        return self.earned

    def play(self, move: Move) -> list[Turn]:
        self.note_moves((move,))
        actions = {}
        for player, action in move.items():
            actions[player] = self._players[player][1].action.decode(action)
        if self._globals is None:
            return list(map(self._turn, self.game.step(actions)))
        with self._globals:
            return list(map(self._turn, self.game.step(actions)))

    def conclude(self, result: tuple[Any, ...]) -> list[Turn]:
        """The turns that follow from a result of `step_alone`, with the next episode's if this one is over."""
        turn = self._turn((DEFAULT, *result))  # type: ignore[arg-type]
        self.game.over = turn.terminated or turn.truncated
        return [turn, *self.start(self.episode + 1)] if self.game.over else [turn]

    def note_moves(self, moves: Iterable[Move]) -> None:
        if self._moves is not None:
            self._moves += moves
            if len(self._moves) > MOST_REPLAYED:
                self._moves = None

    def _meet(self, player: str) -> tuple[str, Spaces, str]:
        behaviour = self.game.behaviour(player)
        spaces = Spaces(*self.game.spaces(player), self.plan.frames, self.game.state_size(), self.game.normalised)
        if self.spaces.setdefault(behaviour, spaces) != spaces:
            other = next((name for name, it in self._players.items() if it[0] == behaviour), "another player")
            raise InputError(
                f"{player} has {spaces}, but {other}, of its behaviour {behaviour}, has {self.spaces[behaviour]}.\n"
                f"Players that share a policy need the same spaces. Give it its own: env.behaviours.{player}=NAME"
            )
        self._players[player] = (behaviour, self.spaces[behaviour], self.game.team(player))
        return self._players[player]

    def _turn(self, timestep: Sighting) -> Turn:
        player, raw, reward, terminated, truncated, info = timestep
        behaviour, spaces, team = self._players.get(player) or self._meet(player)
        previous = self.latest.get(player)
        try:
            observation = spaces.observation.encode(raw, previous)
            may_mask = self.plan.masks and (info or spaces.mask_in_observation)
            mask = spaces.mask(raw, info, terminated or truncated) if may_mask else None
        except _MISFITS as error:
            raise self._misfit(spaces, error) from None
        if type(reward) is not float:
            try:
                reward = float(reward if isinstance(reward, _NUMBERS) else np.asarray(reward).item())
            except (TypeError, ValueError):
                raise self._fault(f"the reward {reward!r}") from None
        if not math.isfinite(reward):
            raise self._fault(f"the reward {reward}")
        if terminated or truncated:
            self.latest.pop(player, None)
            terminated, truncated = bool(terminated), bool(truncated)
        else:
            self.latest[player], terminated, truncated = observation, False, False
        self.earned += reward
        extras = self._wanted(info) if self.plan.extras else None
        logs = info and previous is not None and (terminated or truncated or self.plan.log)
        return Turn(
            self.index, self.episode, player, behaviour, observation, mask, reward,
            terminated, truncated, previous is None, extras, team, self.lesson,
            info.get(TASK_REWARD) if info else None, self.logged(info, terminated or truncated) if logs else None,
        )  # fmt: skip

    def logged(self, info: Mapping[str, Any], ended: bool) -> dict[str, float]:
        try:
            return read_info(info, self.plan.log, ended)
        except NoNumberError as error:
            raise self._fault(str(error)) from None

    def _wanted(self, info: Mapping[str, Any]) -> dict[str, np.ndarray]:
        extras = {}
        for key in (it for it in self.plan.extras if it in info):
            try:
                extras[key] = np.array(info[key], np.float32)
            except (TypeError, ValueError):
                raise self._fault(f"{info[key]!r} as info[{key!r}], which must be a number or an array") from None
        return extras

    def _misfit(self, spaces: Spaces, error: Exception) -> Exception:
        return self._fault(f"an observation or action mask that does not fit its {spaces} ({error})")

    def _fault(self, what: str) -> Exception:
        step = len(self._moves) if self._moves is not None else f"over {MOST_REPLAYED}"
        # The very first step is tried before the run has a folder, and shows a mistake in the env as it was given.
        error = InputError if self.episode == 0 and step in (0, 1) else RunError
        return error(f"The env gave {what}, in copy {self.index} at step {step} of its episode {self.episode}.")


def _contents(observations: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    return {player: observation.tobytes() for player, observation in observations.items()}
