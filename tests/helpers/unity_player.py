"""A stand-in for a game made with Unity's ML-Agents package. It keeps the order of events of the package's Academy.

`build(folder, **options)` writes one, and returns the path for `env.path`. `OPTIONS` lists the options, and each
subclass of `Agent` is a behaviour. `events(path)` gives what its instances have been told.
"""

import json
import os
import random
import shlex
import struct
import sys
import time
import uuid
import zlib
from pathlib import Path

OPTIONS = {
    "behaviours": ["Reach", "Pick"],
    "areas": 4,
    #: By behaviour, the step after a reset at which its agents are enabled.
    "late": {},
    #: The engine keeps an agent's id until it is disabled. With this, each episode has a new one.
    "new_ids": False,
    #: Of Count's episodes, area after area.
    "lengths": [3],
    "version": "1.5.0",
    #: Images as the package sent them before its version 3.
    "channels_last": False,
    #: At this step it does one of: crash, hang, stop (as the Editor's button does), nan, forbid. Only once, or always.
    "fault": None,
    "fault_at": 20,
    "always": False,
}
ENGINE, PARAMETERS, STATISTICS = (
    uuid.UUID(it).bytes_le
    for it in (
        "e951342c-4f7e-11ea-b238-784f4387d1f7",
        "534c891e-810f-11ea-a9d0-822485860400",
        "a1d8f7b7-cec8-50f9-b78b-d3e165a78520",
    )
)


def build(folder, name="Game.x86_64", **options):
    assert options.keys() <= OPTIONS.keys()
    program = Path(folder, name).absolute()
    program.parent.mkdir(parents=True, exist_ok=True)
    words = [sys.executable, __file__, json.dumps(options), f"{program}.jsonl"]
    program.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    program.chmod(0o755)
    return program


def events(program, kind):
    """The kinds are start, seed, engine, parameter, reset and quit. Each has the `pid` of its instance."""
    file = Path(f"{program}.jsonl")
    rows = map(json.loads, file.read_text().split("\n")[:-1]) if file.exists() else ()
    return [it for it in rows if kind in it]


def vector(*values):
    return {"shape": [len(values)], "float_data": {"data": struct.pack(f"<{len(values)}f", *values)}}


def png(rows):
    """From rows of RGB bytes."""
    head = struct.pack(">IIBBBBB", len(rows[0]) // 3, len(rows), 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + head, b"IDAT" + zlib.compress(b"".join(b"\0" + it for it in rows)), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks
    )


class Agent:
    continuous, branches = 0, ()
    #: The steps between its decisions.
    period = 1
    team = group = 0

    def __init__(self, academy, area):
        self.academy, self.area, self.rng = academy, area, academy.rng
        self.id, self.enabled, self.done = academy.new_id(), False, False
        self.reward = self.group_reward = 0.0
        self.episodes = self.steps = 0

    @classmethod
    def of_area(cls, academy, area):
        return [cls(academy, area)]

    @property
    def brain(self):
        return f"{type(self).__name__}?team={self.team}"

    def decides(self):
        return (self.academy.step + self.area) % self.period == 0

    def begin(self):
        pass

    def forbidden(self):
        return []

    def end(self, truncated=False):
        if not self.done:
            self.academy.report(self, done=True, max_step_reached=truncated)
        self.id = self.academy.new_id() if self.academy.options["new_ids"] else self.id
        self.restart()

    def restart(self):
        self.steps, self.episodes = 0, self.episodes + 1
        self.begin()


class Reach(Agent):
    """Give the two numbers that it sees, five times, until a time limit. The best is 5; zeros get 3."""

    continuous = 2

    def begin(self):
        self.target = [self.rng.uniform(-0.8, 0.8) for _ in range(2)]

    def observe(self):
        return [vector(*self.target)]

    def act(self, choices, reals):
        error = sum(abs(it - target) for it, target in zip(reals, self.target, strict=True)) / 2
        self.academy.measure("Reach/error", error, 0)
        self.reward += 1 - error
        self.begin()
        if self.steps == 5:
            self.end(truncated=True)


class Pick(Agent):
    """Each of two sensors shows the right option of a branch, four times. The best is 4; chance gets 2."""

    branches, period = (3, 2), 2

    def begin(self):
        self.right = [self.rng.randrange(it) for it in self.branches]
        self.barred = (self.right[0] + self.rng.choice([1, 2])) % 3

    def observe(self):
        return [
            vector(*(it == right for it in range(size))) for right, size in zip(self.right, self.branches, strict=True)
        ]

    def forbidden(self):
        return [it == self.barred for it in range(5)]

    def act(self, choices, reals):
        self.reward += sum(it == right for it, right in zip(choices, self.right, strict=True)) / 2
        self.begin()
        if self.steps == 4:
            self.end()


class Look(Agent):
    """Say which of four planes is lit, in two joined PNGs, and give the number of its second sensor. The best is 2."""

    continuous, branches = 1, (4,)

    def begin(self):
        self.lit, self.target = self.rng.randrange(4), self.rng.uniform(-0.8, 0.8)

    def observe(self):
        """The lit plane's pixel is 200 + 6 × row + column, and the others' is 0."""
        planes = [[[(200 + 6 * y + x) * (it == self.lit) for x in range(6)] for y in range(5)] for it in range(6)]
        pictures = [
            [bytes(planes[at + it][y][x] for x in range(6) for it in range(3)) for y in range(5)] for at in (0, 3)
        ]
        image = {"compression_type": 1, "compressed_data": b"".join(map(png, pictures))}
        image["compressed_channel_mapping"] = [0, 1, 2, 3, -1, -1]
        if self.academy.options["channels_last"]:
            return [image | {"shape": [5, 6, 4], "dimension_properties": [2, 2, 1]}, vector(self.target)]
        return [image | {"shape": [4, 5, 6], "dimension_properties": [1, 2, 2]}, vector(self.target)]

    def act(self, choices, reals):
        self.reward += (choices[0] == self.lit) + 1 - abs(reals[0] - self.target)
        self.end()


class Count(Agent):
    """Sees its area, episode, step, last action and the parameter `level`. Gets 1 a step. Odd areas truncate."""

    branches = (5,)

    def decides(self):
        return self.academy.step % (1 + self.area % 2) == 0

    def begin(self):
        self.level, self.last = self.academy.parameters.get("level", -1), -1

    def observe(self):
        return [vector(self.area, self.episodes, self.steps, self.last, self.level)]

    def act(self, choices, reals):
        self.reward, self.last, lengths = self.reward + 1, choices[0], self.academy.options["lengths"]
        for name, value, method in (("mean", 2, 0), ("last", self.academy.total, 1), ("sum", 1, 2)):
            self.academy.measure(f"Count/{name}", value, method)
        self.academy.tell(uuid.UUID(int=7).bytes_le, b"of a channel that no trainer knows")
        if self.steps == lengths[self.area % len(lengths)]:
            self.end(truncated=self.area % 2 == 1)


class Duel(Agent):
    """Two teams name numbers in turn, once more in each further area. The higher sum gets 1, and the lower −1."""

    branches = (3,)

    @classmethod
    def of_area(cls, academy, area):
        pair = [cls(academy, area), cls(academy, area)]
        pair[0].rival, pair[1].rival, pair[1].team = pair[1], pair[0], 1
        return pair

    def decides(self):
        return self.steps + self.team == self.rival.steps

    def begin(self):
        self.sum = 0

    def observe(self):
        return [vector(self.team, self.steps)]

    def act(self, choices, reals):
        self.sum += choices[0]
        if self.team == 1 and self.steps > self.area:
            self.reward = (self.sum > self.rival.sum) - (self.sum < self.rival.sum)
            self.rival.reward = -self.reward
            self.end()
            self.rival.end()


class Door(Agent):
    """A group of two. One that presses (1) is disabled. A step later the group gets 1 if one has left and one stayed.

    Each sees its own number. The best is 1 for the one that stays, and 0 for the other.
    """

    branches = (2,)

    @classmethod
    def of_area(cls, academy, area):
        members = [cls(academy, area), cls(academy, area)]
        for number, it in enumerate(members):
            it.members, it.number, it.group = members, number, area + 1
        return members

    def observe(self):
        return [vector(self.number, self.steps)]

    def act(self, choices, reals):
        if choices[0] and self.steps == 1:
            self.academy.report(self, done=True)
            self.enabled = False
        staying = [it for it in self.members if it.enabled]
        if not staying or all(it.steps == 2 for it in staying):
            for it in staying:
                it.group_reward += len(staying) == 1
                it.end()
            for it in (it for it in self.members if not it.enabled):
                it.id, it.enabled = self.academy.new_id(), True
                it.restart()


class Academy:
    def __init__(self, options, record, port):
        import grpc

        from runner_plugins.unity import messages

        self.options, self.record, self.messages = options, record, messages
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self.call = channel.unary_unary(f"/{messages.SERVICE}/{messages.METHOD}")
        self.step = self.total = self.ids = 0
        self.rng, self.parameters, self.side = random.Random(), {}, b""
        self.infos, self.asking, self.introduced = {}, {}, set()

    def note(self, **facts):
        with open(self.record, "a") as file:
            file.write(json.dumps(facts | {"pid": os.getpid()}) + "\n")

    def new_id(self):
        self.ids += 1
        return self.ids - 1

    def tell(self, channel, payload):
        self.side += channel + struct.pack("<i", len(payload)) + payload

    def measure(self, name, value, method):
        self.tell(STATISTICS, struct.pack(f"<i{len(name)}sfi", len(name), name.encode(), value, method))

    def report(self, agent, **flags):
        info = {"id": agent.id, "reward": agent.reward, "group_id": agent.group, "group_reward": agent.group_reward}
        info |= {"observations": agent.observe(), "action_mask": bytes(agent.forbidden()), **flags}
        self.infos.setdefault(agent.brain, []).append(info)
        agent.reward, agent.group_reward, agent.done = 0.0, 0.0, bool(flags)
        if not flags:
            self.asking.setdefault(agent.brain, []).append(agent)

    def exchange(self, output, status=200):
        """As the engine does, it quits if the call fails or the reply's status is not 200."""
        import grpc

        request = self.messages.Message(header={"status": status}, output=output)
        try:
            reply = self.messages.Message.FromString(self.call(request.SerializeToString()))
        except grpc.RpcError:
            sys.exit()
        if reply.header.status != 200 or status != 200:
            self.note(quit=True)
            sys.exit()
        data = reply.input.step.side_channel
        while data:
            end = 20 + struct.unpack_from("<i", data, 16)[0]
            self.hear(data[:16], data[20:end])
            data = data[end:]
        return reply.input

    def hear(self, channel, payload):
        (first,) = struct.unpack_from("<i", payload)
        if channel == ENGINE:
            self.note(engine=first, values=struct.unpack({0: "<ii", 2: "<f"}.get(first, "<i"), payload[4:]))
        elif channel == PARAMETERS:
            name, kind, value = struct.unpack(f"<{first}sif", payload[4:])
            assert kind == 0
            self.parameters[name.decode()] = value
            self.note(parameter=name.decode(), value=value)

    def play(self):
        hello = {"communication_version": self.options["version"], "capabilities": {"base": True}}
        told = self.exchange({"initialization": hello}).initialization
        self.exchange(None)
        self.rng.seed(told.seed)
        self.note(seed=told.seed, areas=told.num_areas)
        kinds = [globals()[it] for it in self.options["behaviours"]]
        self.agents = [it for kind in kinds for area in range(self.options["areas"]) for it in kind.of_area(self, area)]
        while True:
            for agent in self.agents:
                if not agent.enabled and self.step == self.options["late"].get(type(agent).__name__, 0):
                    agent.enabled = True
                    agent.restart()
            for agent in self.agents:
                if agent.enabled and agent.decides():
                    self.report(agent)
            self.step, self.total = self.step + 1, self.total + 1
            if self.total == self.options["fault_at"] and self.options["fault"]:
                self.fail(self.options["fault"])
            if any(self.infos.values()):
                self.decide()

    def decide(self):
        new = {it.brain: it for it in self.agents if self.infos.get(it.brain) and it.brain not in self.introduced}
        output = {"step": {"brains": [{"name": name, "infos": {"agents": it}} for name, it in self.infos.items()]}}
        output["step"]["side_channel"], self.side = self.side, b""
        if new:
            output["initialization"] = {"brain_parameters": [self.describe(it) for it in new.values()]}
        self.introduced |= new.keys()
        told, asking = self.exchange(output).step, self.asking
        self.infos, self.asking = {name: [] for name in self.infos}, {}
        if told.command == self.messages.RESET:
            # No episode is reported as ended, and the ids stay.
            self.note(reset=True)
            self.step = 0
            for agent in self.agents:
                agent.enabled = False
            return
        given = {it.name: it.actions.agents for it in told.brains}
        for name, agents in asking.items():
            for agent, action in zip(agents, given[name], strict=True):
                choices, reals = list(action.discrete_actions), list(action.continuous_actions)
                if self.options["version"] < "1.3":
                    values = list(action.vector_actions_deprecated)
                    choices, reals = ([], values) if agent.continuous else (list(map(int, values)), [])
                barred = agent.forbidden() or [False] * sum(agent.branches)
                assert (len(choices), len(reals)) == (len(agent.branches), agent.continuous)
                assert all(abs(it) <= 1 for it in reals)
                assert not any(barred[sum(agent.branches[:index]) + it] for index, it in enumerate(choices))
                agent.steps += 1
                agent.act(choices, reals)

    def describe(self, agent):
        if self.options["version"] < "1.3":
            sizes = {"vector_action_size_deprecated": agent.branches or [agent.continuous]}
            return {"brain_name": agent.brain, "vector_action_space_type_deprecated": int(not agent.branches), **sizes}
        spec = {"num_continuous_actions": agent.continuous, "num_discrete_actions": len(agent.branches)}
        return {"brain_name": agent.brain, "action_spec": spec | {"discrete_branch_sizes": agent.branches}}

    def fail(self, fault):
        if not self.options["always"]:
            try:
                open(f"{self.record}.failed", "x").close()
            except FileExistsError:
                return
        print(f"NullReferenceException at step {self.total}", flush=True)
        info = next(it for infos in self.infos.values() for it in infos if "done" not in it)
        if fault == "crash":
            os._exit(3)
        elif fault == "hang":
            self.note(hung=True)
            time.sleep(3600)
        elif fault == "stop":
            self.exchange(None, 400)
        elif fault == "nan":
            info["observations"][0] = vector(*[float("nan")] * info["observations"][0]["shape"][0])
        else:
            info["action_mask"] = b"\1" * 5


if __name__ == "__main__":
    _, given, record, *words = sys.argv
    academy = Academy(OPTIONS | json.loads(given), record, words[words.index("--mlagents-port") + 1])
    academy.note(start=words)
    academy.play()
